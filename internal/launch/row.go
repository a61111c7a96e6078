package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A row describes a launcher that needs no protocol of its own, by the names of its variables. It lacks those left empty.
type row struct {
	name, title string
	kind        kind

	rank, size, local    string
	localSize, hostCount string   // either shows that the job has one host
	id                   []string // together they tell the job from others

	// present is needed only if the rank's variable alone does not show the launcher.
	present func(env) bool
	// derive adds variables that the launcher gives in another form.
	derive func(env) (env, error)

	// The host of rank 0 is in the variable leader, or comes from the file that hostFile names.
	leader, hostFile string
	// leaderUntold is true if only the other hosts have leader.
	leaderUntold bool
	// batchNode is true if the file may begin with a host that has one slot, for the job's script, and runs no rank.
	batchNode bool
	// port may hold a port that is free on that host.
	port string
	// pass ends a message with how a user gives the ranks a variable.
	pass string
}

func (r row) launcher() launcher {
	present := r.present
	if present == nil {
		present = anyOf(r.rank)
	}
	return launcher{r.name, r.title, present, r.job, r.kind}
}

// sameRanks reports whether the variables rank and size, where this launcher has a size, only repeat its own.
func (r row) sameRanks(e env, rank, size string) bool {
	return e.has(r.rank) && e.get(r.rank) == e.get(rank) && (r.size == "" || !e.has(size) || e.get(r.size) == e.get(size))
}

func (r row) oneHost(e env, size int) bool { return e.is(r.localSize, size) || e.is(r.hostCount, 1) }

func (r row) job(e env) (job Job, err error) {
	if r.derive != nil {
		if e, err = r.derive(e); err != nil {
			return job, err
		}
	}
	if job, err = r.place(e); err != nil || job.Size == 1 {
		return job, err
	}
	if slices.ContainsFunc(r.id, e.has) {
		job.ID = r.name
		for _, name := range r.id {
			job.ID += " " + e.get(name)
		}
	}
	port, err := e.port(r.port)
	if err != nil {
		return job, err
	}
	l := lead{given: port, port: jobPort(job.ID), host: func() (string, error) { return r.host(e, &job) }}
	if r.kind == hosts {
		l.port = defaultPort
	}
	if r.oneHost(e, job.Size) {
		l.localName = cmp.Or(job.ID, r.name)
	}
	meet, err := e.follow(l)
	job.Meet = meet
	return job, err
}

func (r row) place(e env) (Job, error) {
	local := r.local
	if e.has("LOCAL_RANK") && e.get("RANK") == e.get(r.rank) {
		local = "LOCAL_RANK"
	}
	switch {
	case r.kind == hosts:
		return e.placePod(r.rank, r.size)
	case r.size != "":
		return e.place(r.rank, r.size, local)
	case e.has("PMI_SIZE") && e.get("PMI_RANK") == e.get(r.rank):
		return e.place(r.rank, "PMI_SIZE", local)
	}
	size, hint := "WORLD_SIZE", ""
	if !e.has(size) {
		count, err := r.countRanks(e)
		if err != nil {
			return Job{sizeAssumed: true}, fmt.Errorf("%w, and WORLD_SIZE is not set; set it to the number of ranks%s", err, r.pass)
		}
		size = fmt.Sprintf("%s times the hosts in %s", r.localSize, r.hostFile)
		e, hint = e.with(size, fmt.Sprint(count)), fmt.Sprintf("the job's size is taken to be %s; if it is not, set WORLD_SIZE", size)
	}
	job, err := e.place(r.rank, size, local)
	job.sizeAssumed, job.Hint = true, hint
	return job, err
}

// countRanks supposes that every host of the allocation has as many ranks as this one.
func (r row) countRanks(e env) (int, error) {
	if r.hostFile == "" {
		return 0, fmt.Errorf("%s comes without a size", r.rank)
	}
	each, err := e.number(r.localSize, 1)
	if err != nil {
		return 0, err
	}
	listed, err := e.hostFile(r.hostFile)
	return each * len(listed), err
}

// host finds the host of rank 0. Where it has to guess, it says so in the job's hint.
func (r row) host(e env, job *Job) (string, error) {
	switch {
	case r.leaderUntold && job.Rank == 0 && !e.has(r.leader):
		return "", nil // it listens on every interface
	case r.leader != "":
		return e.leader(r.leader)
	case r.hostFile == "":
		return "", fmt.Errorf("%w%s", errNoMaster, r.pass)
	}
	listed, err := e.hostFile(r.hostFile)
	if err != nil {
		return "", fmt.Errorf("%w, and %w%s", err, errNoMaster, r.pass)
	}
	if r.batchNode && len(listed) > 1 && listed[0].slots == 1 && listed[1].slots > 1 {
		listed = listed[1:]
	}
	guess := fmt.Sprintf("rank 0 is taken to be on %s, from %s; if it is not, set MASTER_ADDR", listed[0].name, r.hostFile)
	job.Hint = strings.TrimPrefix(job.Hint+"; "+guess, "; ")
	return listed[0].name, nil
}
