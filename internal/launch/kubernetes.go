package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Kubernetes counts pods, so under these launchers each pod is one rank. A pod has its own ports, so one default serves.

func leaderWorkerSet(e env) (Job, error) {
	job, err := e.place("LWS_WORKER_INDEX", "LWS_GROUP_SIZE", "LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	if e.has("LWS_LEADER_ADDRESS") {
		job.ID = "LeaderWorkerSet " + e.get("LWS_LEADER_ADDRESS")
	}
	job.Meet, err = e.follow(lead{port: defaultPort, host: func() (string, error) { return e.leader("LWS_LEADER_ADDRESS") }})
	return job, err
}

// leader reads a variable that must name rank 0's host, since MASTER_ADDR does not.
func (e env) leader(name string) (string, error) {
	if !e.has(name) {
		return "", fmt.Errorf("%s is not set, and %w", name, errNoMaster)
	}
	return e.host(name)
}

// hostsFile is where the kubelet writes a pod's full name.
var hostsFile = "/etc/hosts"

func indexedJob(e env) (Job, error) {
	if e.has("JOB_COMPLETION_INDEX") && !e.has("WORLD_SIZE") {
		return Job{}, errors.New("WORLD_SIZE is not set; set it to the Job's completions, or GOCCL_LAUNCHER=none if its pods work alone")
	}
	job, err := e.place("JOB_COMPLETION_INDEX", "WORLD_SIZE", "LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	job.Meet, err = e.follow(lead{port: defaultPort, host: func() (string, error) { return firstPod(e, job.Rank) }})
	return job, err
}

// firstPod turns this pod's full name, <job>-<index>.<subdomain>.<more>, into that of index 0.
func firstPod(e env, index int) (string, error) {
	pod := e.get("HOSTNAME")
	if pod == "" {
		pod, _ = os.Hostname()
	}
	pod, _, _ = strings.Cut(pod, ".")
	if job, ok := strings.CutSuffix(pod, "-"+strconv.Itoa(index)); ok {
		hosts, _ := os.ReadFile(hostsFile)
		for name := range strings.FieldsSeq(string(hosts)) {
			if domain, ok := strings.CutPrefix(name, pod+"."); ok {
				return job + "-0." + domain, nil
			}
		}
	}
	return "", fmt.Errorf("the pod has no subdomain, and %w (<job>-0.<headless service>)", errNoMaster)
}

// kubeflow reads what Kubeflow Trainer sets for a torchrun that, in this case, was left out.
func kubeflow(e env) (Job, error) {
	if n, err := e.number("PET_NPROC_PER_NODE", 2); err == nil {
		return Job{}, needsTorchrun(n)
	}
	job, err := e.place("PET_NODE_RANK", "PET_NNODES", "LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	if e.has("PET_MASTER_ADDR") {
		job.ID = "Kubeflow " + e.get("PET_MASTER_ADDR")
	}
	port, err := e.port("PET_MASTER_PORT")
	if err != nil {
		return job, err
	}
	job.Meet, err = e.follow(lead{port: cmp.Or(port, defaultPort), host: func() (string, error) { return e.leader("PET_MASTER_ADDR") }})
	return job, err
}

// checkPodsAreRanks catches a PyTorchJob whose WORLD_SIZE counts processes that nothing will start.
func checkPodsAreRanks(e env, job Job) error {
	n, err := e.number("PET_NPROC_PER_NODE", 2)
	if err == nil && job.LocalRank < 0 && job.Size%n == 0 && e.is("PET_NNODES", job.Size/n) && e.is("PET_NODE_RANK", job.Rank) {
		return needsTorchrun(n)
	}
	return nil
}

func needsTorchrun(n int) error {
	return fmt.Errorf("PET_NPROC_PER_NODE, from Kubeflow, asks for %d processes in each pod; start the program with torchrun --no-python, or ask for 1", n)
}
