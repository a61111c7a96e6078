package launch

import (
	"cmp"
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

// isLaterSlurmTask recognizes a task that was given only some of srun's variables. A batch script is always task 0.
func isLaterSlurmTask(e env) bool { return !e.has("SLURM_STEP_ID") && e.count(srunTasks.rank) > 0 }

var srunTasks = row{rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", local: "SLURM_LOCALID", hostCount: "SLURM_STEP_NUM_NODES"}

// loneSlurmTask gives a hint for rank 0 where Slurm's variables promise peers that may never have been started.
func loneSlurmTask(e env, r reading) string {
	switch {
	case r.Size == 1 || r.Rank != 0:
	case inSlurmStep(e) && e.has("SLURM_PTY_PORT") && e.is(srunTasks.size, r.Size):
		return fmt.Sprintf("if this was typed in the interactive shell of srun --pty, the other %d tasks do not run it; "+
			"start it with srun --overlap, or set GOCCL_LAUNCHER=none to run alone", r.Size-1)
	case r.kind == script && e.has("SLURM_JOB_ID") && !inSlurmStep(e) && e.is("SLURM_NTASKS", r.Size):
		return "srun did not start this process; unless the batch script starts the other ranks itself, put srun before the program"
	}
	return ""
}

func slurm(e env) (Job, error) {
	job, err := e.place(srunTasks.rank, srunTasks.size, srunTasks.local)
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
		}
		head := firstComponent(e, first)
		if job.Rank == 0 && (e.has("SLURM_NODEID") && !e.is("SLURM_NODEID", 0) || e.has("SLURMD_NODENAME") && e.get("SLURMD_NODENAME") != head) {
			return "", fmt.Errorf("task 0 is not on the step's first node, %s, and %w, or give srun --mpi=pmi2", head, errNoMaster)
		}
		return head, nil
	}}
	if listErr == nil && !several || srunTasks.oneHost(e, job.Size) {
		l.localName = job.ID + " on " + first
	}
	job.Meet, err = e.follow(l)
	return job, err
}

// firstComponent returns the first node of the first component that has a part in the step. Tasks are numbered by
// component, but a heterogeneous step's own node list, whose first name is given, is sorted.
func firstComponent(e env, first string) string {
	for i := 0; ; i++ {
		list := cmp.Or(e.get(fmt.Sprint("SLURM_JOB_NODELIST_HET_GROUP_", i)), e.get(fmt.Sprint("SLURM_JOB_NODELIST_PACK_GROUP_", i)))
		head, _, err := firstNode(list)
		switch {
		case err != nil || hasNode(list, first):
			return first
		case hasNode(e.get("SLURM_STEP_NODELIST"), head):
			return head
		}
	}
}
