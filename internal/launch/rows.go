package launch

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

var (
	horovod = row{
		name: "horovod", title: "horovodrun",
		rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", local: "HOROVOD_LOCAL_RANK", localSize: "HOROVOD_LOCAL_SIZE",
		id:   []string{"HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"},
		pass: ", in the environment of horovodrun",
	}
	paddle = row{
		name: "paddle", title: "Paddle",
		rank: "PADDLE_TRAINER_ID", size: "PADDLE_TRAINERS_NUM", local: "PADDLE_RANK_IN_NODE",
		id:     []string{paddleHost, paddlePort},
		derive: derivePaddle, leader: paddleHost, port: paddlePort,
	}
	mvapich = row{
		name: "mvapich", title: "MVAPICH",
		rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", local: "MV2_COMM_WORLD_LOCAL_RANK", localSize: "MV2_COMM_WORLD_LOCAL_SIZE",
		id:      []string{"MPIRUN_ID"},
		present: func(e env) bool { return e.has("MV2_COMM_WORLD_RANK") && !e.has("PMI_FD") }, // its Hydra has PMI too
		pass:    ", before the program on mpirun_rsh's command line",
	}
	pmix = row{
		name: "pmix", title: "a PMIx launcher",
		rank:    "PMIX_RANK",
		id:      []string{"PMIX_NAMESPACE"},
		present: underPMIxAlone,
	}
	flux = row{
		name: "flux", title: "Flux",
		rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", local: "FLUX_TASK_LOCAL_ID", hostCount: "FLUX_JOB_NNODES",
		id:   []string{"FLUX_JOB_ID"},
		pass: ", or give flux run -o pmi=simple",
	}
	jsrun = row{
		name: "lsf", title: "LSF's jsrun",
		rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE", local: "JSM_NAMESPACE_LOCAL_RANK", localSize: "JSM_NAMESPACE_LOCAL_SIZE",
		id:       []string{"LSB_JOBID", "PMIX_NAMESPACE"},
		hostFile: "LSB_DJOB_RANKFILE", batchNode: true,
	}
	pals = row{
		name: "pbs", title: "PBS's PALS",
		rank: "PALS_RANKID", local: "PALS_LOCAL_RANKID", localSize: "PALS_LOCAL_SIZE",
		id:       []string{"PBS_JOBID", "PALS_APID"},
		hostFile: "PBS_NODEFILE",
	}
	sageMaker = row{
		name: "sagemaker", title: "SageMaker", kind: hosts,
		rank: "the place of SM_CURRENT_HOST", size: "the length of SM_HOSTS",
		id:      []string{"TRAINING_JOB_NAME"},
		present: anyOf("SM_HOSTS"), derive: deriveSageMaker, leader: sageMakerHost,
	}
	awsBatch = row{
		name: "aws-batch", title: "AWS Batch", kind: hosts,
		rank: "AWS_BATCH_JOB_NODE_INDEX", size: "AWS_BATCH_JOB_NUM_NODES",
		id:     []string{"AWS_BATCH_JOB_ID"},
		derive: deriveAWSBatch, leader: "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", leaderUntold: true,
	}
)

// Derived variables, named as errors should call them.
const (
	paddleHost    = "the first host of PADDLE_TRAINER_ENDPOINTS"
	paddlePort    = "the first port of PADDLE_TRAINER_ENDPOINTS"
	sageMakerHost = "the first name in SM_HOSTS"
)

func derivePaddle(e env) (env, error) {
	if _, err := e.number("FLAGS_selected_gpus", 0); err == nil { // the device that --devices gave this rank
		e = e.with("PADDLE_RANK_IN_NODE", e.get("FLAGS_selected_gpus"))
	}
	first, _, _ := strings.Cut(e.get("PADDLE_TRAINER_ENDPOINTS"), ",")
	host, port, err := net.SplitHostPort(first)
	if err != nil {
		host = first
	}
	return e.with(paddleHost, host).with(paddlePort, port), nil
}

func deriveSageMaker(e env) (env, error) {
	var all []string
	if err := json.Unmarshal([]byte(e.get("SM_HOSTS")), &all); err != nil || len(all) == 0 {
		return nil, fmt.Errorf("SM_HOSTS is %.80q; it must be a JSON list of names", e.get("SM_HOSTS"))
	}
	place := slices.Index(all, e.get("SM_CURRENT_HOST"))
	if place < 0 && len(all) > 1 {
		return nil, fmt.Errorf("SM_CURRENT_HOST is %.80q, which is not in SM_HOSTS", e.get("SM_CURRENT_HOST"))
	}
	e = e.with("the place of SM_CURRENT_HOST", strconv.Itoa(max(place, 0))).with("the length of SM_HOSTS", strconv.Itoa(len(all)))
	return e.with(sageMakerHost, all[0]), nil
}

// deriveAWSBatch makes the main node rank 0, since only its address is known, and takes the node's index off the job's id.
func deriveAWSBatch(e env) (env, error) {
	const index = "AWS_BATCH_JOB_NODE_INDEX"
	switch main := e.get("AWS_BATCH_JOB_MAIN_NODE_INDEX"); {
	case e.get(index) == main:
		e = e.with(index, "0")
	case e.is(index, 0) && main != "":
		e = e.with(index, main)
	}
	id, _, _ := strings.Cut(e.get("AWS_BATCH_JOB_ID"), "#")
	return e.with("AWS_BATCH_JOB_ID", id), nil
}

// underPMIxAlone leaves out the launchers that use PMIx and have variables of their own.
func underPMIxAlone(e env) bool {
	others := []string{"OMPI_COMM_WORLD_RANK", "PMI_RANK", flux.rank, jsrun.rank, pals.rank}
	if namespace := e.get("PMIX_NAMESPACE"); inSlurmStep(e) && (namespace == "" || strings.HasPrefix(namespace, "slurm")) {
		others = append(others, srunTasks.rank)
	}
	return e.has("PMIX_RANK") && !slices.ContainsFunc(others, func(name string) bool { return e.get(name) == e.get("PMIX_RANK") })
}
