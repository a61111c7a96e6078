package launch

import (
	"encoding/json"
	"errors"
)

// These functions recognize one of several processes, under launchers from whose variables no job is made.
// Such a process is refused, since it would otherwise run alone in silence.

func underBlaunch(e env) bool { return e.has("LSF_PM_TASKID") && !e.is("LSB_DJOB_NUMPROC", 1) }

// underPbsdsh relies on the job's script being task 1.
func underPbsdsh(e env) bool { return e.has("PBS_TASKNUM") && !e.is("PBS_TASKNUM", 1) }

func underSkyPilot(e env) bool {
	return e.has("SKYPILOT_NODE_RANK") && e.count("SKYPILOT_NUM_NODES") > 1
}

func underMsrun(e env) bool { return e.has("MS_ROLE") && e.count("MS_WORKER_NUM") > 1 }

// underVolcano knows a job's size only where its tasks have the usual names.
func underVolcano(e env) bool {
	return e.count("VC_TASK_INDEX") > 0 || e.count("VC_MASTER_NUM") > 1-e.count("VC_WORKER_NUM")
}

// underGoogleBatch takes tasks without a file of hosts for an array of separate jobs.
func underGoogleBatch(e env) bool {
	return e.has("BATCH_HOSTS_FILE") && e.count("BATCH_TASK_COUNT") > 1
}

// severalInCluster reads a variable in the form of TF_CONFIG, which gives each role's addresses as a list or a map.
func severalInCluster(variable string) func(env) bool {
	return func(e env) bool {
		var spec struct {
			Cluster map[string]json.RawMessage `json:"cluster"`
		}
		if !e.has(variable) || json.Unmarshal([]byte(e(variable)), &spec) != nil {
			return false
		}
		processes := 0
		for _, role := range spec.Cluster {
			var list []string
			var byIndex map[string]string
			if json.Unmarshal(role, &list) == nil || json.Unmarshal(role, &byIndex) == nil {
				processes += len(list) + len(byIndex)
			}
		}
		return processes > 1
	}
}

// needsPlain is the job of these launchers.
func needsPlain(env) (Job, error) {
	return Job{}, errors.New("RANK is not set; have a script set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT in each task, or set GOCCL_LAUNCHER=none to run alone")
}
