package launch

import (
	"cmp"
	"errors"
)

// underOpenMPI leaves out jsrun's tasks, which have the same variables.
func underOpenMPI(e env) bool {
	const rank, size = "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"
	return (e.has(rank) || e.has(size)) && !jsrun.sameRanks(e, rank, size)
}

// openMPI gets no address from its launcher, which would take a PMIx client.
func openMPI(e env) (Job, error) {
	job, err := e.place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	if id := cmp.Or(e.get("PMIX_NAMESPACE"), e.get("OMPI_MCA_ess_base_jobid")); id != "" {
		job.ID = "Open MPI " + id
	}
	l := lead{port: jobPort(job.ID), host: func() (string, error) {
		return "", errors.New("the ranks are on several hosts and MASTER_ADDR is not set; add -x MASTER_ADDR=<host of rank 0> to mpirun")
	}}
	if e.is("OMPI_COMM_WORLD_LOCAL_SIZE", job.Size) {
		// Open MPI 4 makes its job id from a short hash, so two can be equal. The directory holds mpirun's process id.
		l.localName = cmp.Or(job.ID, "Open MPI") + " in " + e.get("PMIX_SERVER_TMPDIR")
	}
	job.Meet, err = e.follow(l)
	return job, err
}
