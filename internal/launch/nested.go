package launch

import "fmt"

// A reading is what one launcher's variables say. Beside an error, Rank and Size are still set if those could be read.
type reading struct {
	launcher
	Job
	err error
}

func (l launcher) read(e env) reading {
	job, err := l.job(e)
	return reading{l, job, err}
}

func (r reading) single() bool { return r.err == nil && r.Size == 1 }

// choose settles which to believe of the launchers that are present, innermost first.
func choose(e env, present []launcher) reading {
	r := present[0].read(e)
	for _, l := range present[1:] {
		if l.kind == script && (r.kind == tasks || r.kind == script) {
			r = orScript(e, r, l.read(e))
		}
	}
	if !r.single() {
		return r
	}
	for _, l := range present {
		if other := l.read(e); other.Size > 1 && l.kind != script && !other.sizeAssumed {
			r.Warning = fmt.Sprintf("with %s this process is one of %d, but with %s it is the only rank, so it runs alone; "+
				"GOCCL_LAUNCHER=%s joins the others", other.title, other.Size, r.title, other.name)
			break
		}
	}
	return r
}

// orScript chooses between a launcher's task and a script's variables. Those were set either inside the task, for the
// ranks that it starts, or before the launcher ran, and then every task has the same.
func orScript(e env, task, s reading) reading {
	switch {
	case task.single() && task.kind == tasks, (task.single() || task.sizeAssumed) && s.Size > 1:
		return s
	case task.Size == 0, s.Size == 0, s.Size == task.Size, s.name == "env" && setByKubeflow(e):
		return task
	case s.Size%task.Size == 0 && s.Rank/(s.Size/task.Size) == task.Rank: // each task starts an equal run of ranks
		return s
	case task.sizeAssumed && task.err != nil:
		return task
	}
	task.err = fmt.Errorf("that makes this rank %d of %d, while %s make it rank %d of %d; set GOCCL_LAUNCHER=%s or GOCCL_LAUNCHER=%s to say which is meant",
		task.Rank, task.Size, map[string]string{"env": "RANK and WORLD_SIZE", "ascend": "RANK_ID and RANK_SIZE"}[s.name], s.Rank, s.Size, task.name, s.name)
	return task
}
