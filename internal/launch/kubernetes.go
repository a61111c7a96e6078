package launch

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// Kubernetes counts pods, so under these launchers each pod is one rank. A pod has its own ports, so one default serves.

// placePod reads the rank of a process that has a pod or a host to itself, and so its first device. Its place among
// the ranks of one host name would not do, since pods with hostNetwork share the node's.
func (e env) placePod(rank, size string) (Job, error) {
	job, err := e.place(rank, size, "LOCAL_RANK")
	job.LocalRank = max(job.LocalRank, 0)
	return job, err
}

func leaderWorkerSet(e env) (Job, error) {
	job, err := e.placePod("LWS_WORKER_INDEX", "LWS_GROUP_SIZE")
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
	job, err := e.placePod("JOB_COMPLETION_INDEX", "WORLD_SIZE")
	if err != nil || job.Size == 1 {
		return job, err
	}
	job.Hint = "JOB_COMPLETION_INDEX counts the pods of one Job, so completions and parallelism must equal WORLD_SIZE, and a JobSet's replicas must be 1"
	job.Meet, err = e.follow(lead{port: defaultPort, host: func() (string, error) { return firstPod(e, job.Rank) }})
	return job, err
}

func podName(e env) string {
	pod := e.get("HOSTNAME")
	if pod == "" {
		pod, _ = os.Hostname()
	}
	pod, _, _ = strings.Cut(pod, ".")
	return pod
}

// firstPod turns this pod's full name, <job>-<index>.<subdomain>.<more>, into that of index 0.
func firstPod(e env, index int) (string, error) {
	pod := podName(e)
	if job, ok := strings.CutSuffix(pod, "-"+strconv.Itoa(index)); ok {
		hosts, _ := os.ReadFile(hostsFile)
		for name := range strings.FieldsSeq(string(hosts)) {
			if domain, ok := strings.CutPrefix(name, pod+"."); ok {
				return job + "-0." + domain, nil
			}
		}
	}
	return "", fmt.Errorf("the pod has no subdomain, or has hostNetwork and so its node's name, and %w (<job>-0.<headless service>)", errNoMaster)
}

// kubeflow reads what Kubeflow sets for a torchrun that, in this case, was left out.
func kubeflow(e env) (Job, error) {
	e, err := withoutMaster(e)
	if err != nil {
		return Job{}, err
	}
	job, err := e.placePod("PET_NODE_RANK", "PET_NNODES")
	if !e.has("LOCAL_RANK") {
		job.perPod = e.get("PET_NPROC_PER_NODE")
	}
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
	job.Meet, err = e.follow(lead{given: port, port: defaultPort, host: func() (string, error) { return e.leader("PET_MASTER_ADDR") }})
	return job, err
}

var workerName = regexp.MustCompile(`^(.+-worker-)(\d+)$`)

// withoutMaster completes the variables of a PyTorchJob that has only Workers, or is elastic. Its pods are not told
// their rank, but are named <job>-worker-<index>, and each has a Service of that name.
func withoutMaster(e env) (env, error) {
	if least, most, isRange := strings.Cut(e.get("PET_NNODES"), ":"); isRange {
		if least != most {
			return nil, fmt.Errorf("PET_NNODES is %.80q, a range; start the program with torchrun --no-python", e.get("PET_NNODES"))
		}
		e = e.with("PET_NNODES", most)
	}
	switch worker := workerName.FindStringSubmatch(podName(e)); {
	case e.has("PET_NODE_RANK"):
		return e, nil
	case e.is("PET_NNODES", 1):
		return e.with("PET_NODE_RANK", "0"), nil
	case worker != nil:
		return e.with("PET_NODE_RANK", worker[2]).with("PET_MASTER_ADDR", worker[1]+"0"), nil
	}
	return nil, errors.New("PET_NODE_RANK is not set; give the PyTorchJob a Master, or start the program with torchrun --no-python")
}

// setByKubeflow reports whether RANK and WORLD_SIZE are as a PyTorchJob set them: RANK counts pods, and WORLD_SIZE
// counts pods or the processes that torchrun would start.
func setByKubeflow(e env) bool {
	pods, err := e.number("PET_NNODES", 1)
	each, _ := e.number("PET_NPROC_PER_NODE", 1)
	return err == nil && e.get("PET_NODE_RANK") == e.get("RANK") && (e.is("WORLD_SIZE", pods) || e.is("WORLD_SIZE", pods*each))
}

func needsTorchrun(perPod string) string {
	return fmt.Sprintf("Kubeflow's PET_NPROC_PER_NODE is %.20s, but a pod has one rank unless its command is torchrun --no-python; "+
		"use that, or set numProcPerNode: 1 (nprocPerNode in a PyTorchJob)", perPod)
}
