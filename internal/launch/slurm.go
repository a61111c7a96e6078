package launch

import (
	"fmt"
	"strconv"
)

// inSlurmStep reports whether srun started this process. A batch script and the shell of salloc have some of the same
// variables, but no peers. Their step ids, where set, are negative or just below 2^32.
func inSlurmStep(e env) bool {
	if id, err := strconv.ParseInt(e.get("SLURM_STEP_ID"), 10, 64); err == nil {
		return 0 <= id && id < 0xfffffff0
	}
	return e.has("SLURM_STEP_NUM_TASKS")
}

func unusedAllocation(e env) string {
	if tasks, err := e.number("SLURM_NTASKS", 2); err == nil {
		return fmt.Sprintf("Slurm allocated %d tasks, but srun did not start this process, so it runs alone", tasks)
	}
	return ""
}

func slurm(e env) (Job, error) {
	job, err := e.place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
	if err != nil || job.Size == 1 {
		return job, err
	}
	if e.has("SLURM_JOB_ID") {
		job.ID = "Slurm " + e.get("SLURM_JOB_ID") + "." + e.get("SLURM_STEP_ID")
	}
	first, several, listErr := firstNode(e.get("SLURM_STEP_NODELIST"))
	l := lead{port: jobPort(job.ID), host: func() (string, error) {
		switch {
		case !e.has("SLURM_STEP_NODELIST"):
			return "", fmt.Errorf("SLURM_STEP_NODELIST is not set, and %w", errNoMaster)
		case listErr != nil:
			return "", fmt.Errorf("SLURM_STEP_NODELIST cannot be read (%w), and %w", listErr, errNoMaster)
		case job.Rank == 0 && e.has("SLURM_NODEID") && !e.is("SLURM_NODEID", 0):
			return "", fmt.Errorf("task 0 is not on the step's first node, %s, and %w", first, errNoMaster)
		}
		return first, nil
	}}
	if listErr == nil && !several || e.is("SLURM_STEP_NUM_NODES", 1) {
		l.localName = job.ID + " on " + first
	}
	job.Meet, err = e.follow(l)
	return job, err
}
