package elastic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ccl/ccl"
)

// member is one process's way from group to group.
type member struct {
	job                Job
	train              func(context.Context, *Group) error
	endpoint           *ccl.Endpoint
	timeout, heartbeat time.Duration
	logger             *slog.Logger
	store              *signedStore // nil, as is pingServer, in a job without a store
	pingServer         *pingServer

	standing
	jobID    string
	group    int // the latest that it knows
	roster   *roster
	stage    stage
	comm     *ccl.Comm       // of that group, while it is open
	listener net.Listener    // at the address that it has offered as a candidate
	blamed   map[string]bool // for the end of that group
	failures failures
}

// stage is how far a member has come in its latest group.
type stage uint8

const (
	invited     stage = iota // it has yet to try
	tried                    // it has begun to join, or was left out
	enteredLast              // its training function has returned nil
	passedLast               // and so have all the others'
)

// failures are the failed groups since the last commit.
type failures struct {
	count, unexplained int
	since              time.Time
	latest             error
}

func (m *member) run(ctx context.Context) error {
	if err := m.checkAlone(ctx); err != nil {
		return err
	}
	sign, err := m.endpoint.Signer()
	if err != nil {
		return err
	}
	l, err := m.endpoint.Listen(ctx)
	if err != nil {
		return err
	}
	m.store = &signedStore{store: m.job.Store, sign: sign, limit: max(m.heartbeat, 5*time.Second)}
	m.pingServer = newPingServer(l, fmt.Sprintf("%016x-%.12s", time.Now().UnixNano(), rand.Text()), sign, m.heartbeat)
	defer m.pingServer.stop()
	defer m.closeListener()

	for err = m.catchUp(ctx); err == nil; {
		switch {
		case m.roster.Finished && m.stage >= enteredLast:
			return nil
		case m.roster.Finished:
			return fmt.Errorf("%w, at step %d; a new job needs an empty store", ErrFinished, m.roster.Step)
		case m.stage == invited:
			err = m.takePart(ctx)
		default:
			var next *roster
			if next, err = m.nextRoster(ctx); err == nil {
				m.follow(next)
			}
		}
	}
	return err
}

// checkAlone opens a communicator of one rank, so that a process that cannot work does not disturb the others.
func (m *member) checkAlone(ctx context.Context) error {
	if _, err := m.endpoint.Join(ctx, ccl.Meeting{Size: 1}); err != nil {
		return err
	}
	return m.endpoint.Leave()
}

// catchUp finds the latest group.
func (m *member) catchUp(ctx context.Context) error {
	m.stage = tried
	return m.retry(ctx, new(time.Now().Add(m.timeout)), func() (bool, error) {
		group, e, err := m.store.latest(ctx)
		if e != nil {
			m.group, m.roster, err = group, e.Roster, m.adopt(e)
		}
		return true, err
	})
}

// adopt takes the job of a roster's entry as this process's.
func (m *member) adopt(e *entry) error {
	if e.Min != m.job.Min || e.Max != m.job.Max {
		return invalid("the job in the store has Min %d and Max %d, but this process has %d and %d", e.Min, e.Max, m.job.Min, m.job.Max)
	}
	m.jobID = e.Job
	return nil
}

func (m *member) entry() entry { return entry{Job: m.jobID, Min: m.job.Min, Max: m.job.Max} }

// readRoster returns the next roster, or nil.
func (m *member) readRoster(ctx context.Context) (*roster, error) {
	e, err := m.store.get(ctx, m.jobID, m.group+1, rosterName)
	if e == nil {
		return nil, err
	}
	return e.Roster, m.adopt(e)
}

// mayLead reports whether the next group might get its state from this process.
func (m *member) mayLead() bool {
	return m.Holds == holdsJob || m.Holds == holdsOwn && (m.group == 0 || m.roster.Fresh)
}

// becomeCandidate makes the process a candidate for the next group. It may be called again after an error.
func (m *member) becomeCandidate(ctx context.Context) (err error) {
	e := m.entry()
	e.Candidate = &candidate{peer: m.pingServer.peer, standing: m.standing}
	if m.mayLead() {
		if m.listener == nil {
			if m.listener, err = m.endpoint.Listen(ctx); err != nil {
				return leaving{err}
			}
		}
		e.Candidate.Addr = m.listener.Addr().String()
	}
	return m.store.create(ctx, m.group+1, m.pingServer.ID, e)
}

func (m *member) closeListener() {
	if m.listener != nil {
		m.listener.Close()
		m.listener = nil
	}
}

// follow moves on to the next roster. A pending update has been made, if that calls for it.
func (m *member) follow(next *roster) {
	m.group, m.roster, m.blamed = m.group+1, next, nil
	rank := next.rank(m.pingServer.ID)
	if rank != 0 {
		m.closeListener()
	}
	if next.Finished {
		return
	}
	if m.stage = invited; rank < 0 {
		m.stage = tried
	}
	m.standing.follow(next, m.pingServer.ID)
}

// takePart joins the latest group and trains in it. An error means that the process must leave.
func (m *member) takePart(ctx context.Context) error {
	if m.Holds == holdsOwn && m.Step > m.roster.Step {
		return fmt.Errorf("elastic: %w: this process starts with step %d, but the job is at step %d; "+
			"give all members the checkpoint, or set Min so that the first group includes this one", ccl.ErrMismatch, m.Step, m.roster.Step)
	}
	m.stage = tried
	group := m.group
	err := m.join(ctx)
	if err == nil {
		err = m.handOver(ctx, m.comm.OnHost())
	}
	if err == nil {
		err = m.trainInGroup(ctx)
	} else if m.staysAfter(ctx, err) {
		err = fmt.Errorf("%w: %w", ErrChanged, err)
	}

	if err != nil && ctx.Err() != nil && recoverable(err) {
		err = leaving{ended(ctx)}
	}
	if err != nil && !recoverable(err) {
		m.comm.Abort(err)
		return err
	}
	if err != nil && err != ErrChanged && group == m.group { //nolint:errorlint // by itself it is no failure
		m.noteFailure(err)
	}
	if err := m.leaveGroup(ctx); err != nil {
		return err
	}
	const tolerated = 3
	if s := m.failures; s.count > tolerated {
		if m.timeout > 0 && time.Since(s.since) > m.timeout {
			return m.withLastFailure(fmt.Errorf("elastic: %w: %d groups in a row have failed before a commit", context.DeadlineExceeded, s.count))
		}
		sleep(ctx, min(time.Duration(s.count-tolerated)*20*time.Millisecond, m.heartbeat/20))
	}
	return nil
}

// staysAfter reports whether the process stays after its group has failed to form. The error may well be another rank's,
// so one that has the state stays for as long as it works alone, and a newcomer tries a few times unless it is named.
func (m *member) staysAfter(ctx context.Context, err error) bool {
	if _, own := errors.AsType[leaving](err); own || recoverable(err) || ctx.Err() != nil {
		return false
	}
	if m.Holds == holdsJob {
		return m.leaveGroup(ctx) == nil && m.checkAlone(ctx) == nil
	}
	m.failures.unexplained++
	call, is := errors.AsType[*ccl.Error](err)
	named := is && slices.Contains(call.Peers, m.roster.rank(m.pingServer.ID))
	return m.failures.unexplained < 3 && !named
}

// leaveGroup closes the communicators, which a device that is still being stopped may refuse for a while.
func (m *member) leaveGroup(ctx context.Context) error {
	m.comm = nil
	for pace := newPace(10*time.Millisecond, time.Second); ; {
		if err := m.endpoint.Leave(); err == nil || m.timeout > 0 && time.Since(pace.began) > m.timeout/2 || !pace.sleep(ctx) {
			return err
		}
	}
}

// noteFailure remembers why the latest group has ended.
func (m *member) noteFailure(err error) {
	m.logger.Warn("elastic: the group has failed", "group", m.group, "step", m.Step, "error", err)
	if m.failures.count == 0 {
		m.failures.since = time.Now()
	}
	m.failures.count++
	m.failures.latest = err
	if m.comm != nil {
		err = m.comm.Err() // any other error may number the ranks of a communicator that was split from it
	}
	if call, is := errors.AsType[*ccl.Error](err); is {
		for _, rank := range call.Peers {
			m.blame(rank)
		}
	}
}

func (m *member) blame(rank int) {
	if m.blamed == nil {
		m.blamed = map[string]bool{}
	}
	if rank >= 0 && rank < len(m.roster.Members) {
		m.blamed[m.roster.Members[rank].ID] = true
	}
}

func (m *member) withLastFailure(err error) error {
	if m.failures.latest == nil {
		return err
	}
	return fmt.Errorf("%w; the last failure was: %s", err, m.failures.latest.Error())
}

// join opens the group's communicator. It gives up as soon as that cannot succeed, and not only at the timeout.
func (m *member) join(ctx context.Context) (err error) {
	meeting := ccl.Meeting{
		ID: fmt.Sprint("elastic ", m.jobID, " group ", m.group), Addr: m.roster.Addr, Listener: m.listener,
		Rank: m.roster.rank(m.pingServer.ID), Size: len(m.roster.Members),
	}
	defer m.closeListener()
	joining, cancel := context.WithCancel(ctx)
	defer cancel()
	missing := make(chan int, 1)
	l := m.newCandidateList(joining)
	go func() {
		rank := l.awaitDropout(joining, meeting.Rank)
		cancel()
		l.detector.stop()
		missing <- rank
	}()
	m.comm, err = m.endpoint.Join(joining, meeting)
	cancel()
	rank := <-missing
	if ctx.Err() != nil || !errors.Is(err, context.Canceled) {
		return err
	}
	if rank < 0 {
		return fmt.Errorf("%w: another member has given up joining", ErrChanged)
	}
	m.blame(rank)
	return fmt.Errorf("%w: rank %d was lost while the group was joining", ErrChanged, rank)
}

// awaitDropout returns a rank of the last group that is dead or silent, or -1 once a member has moved on or ctx has ended.
// Rank 0 watches all ranks, and the others watch rank 0.
func (l *candidateList) awaitDropout(ctx context.Context, me int) int {
	watched := l.last.Members
	if me != 0 {
		watched = watched[:1]
	}
	for pace := newPace(10*time.Millisecond, 250*time.Millisecond); pace.sleep(ctx); {
		if rank := slices.IndexFunc(watched, func(p peer) bool { return l.detector.of(p) >= silent }); rank >= 0 {
			return rank
		}
		if l.list(ctx) == nil && (l.decided || len(l.names) > 0 && l.last.rank(l.names[0]) >= 0) {
			break
		}
	}
	return -1
}

// trainInGroup calls the training function, and makes the last commit if that returns nil.
func (m *member) trainInGroup(ctx context.Context) error {
	g := m.newGroup(ctx, m.comm)
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	if g.comm.Rank() == 0 {
		m.logger.Info("elastic: a group has formed", "group", m.group, "ranks", g.comm.Size(), "step", m.Step)
		if g.comm.Size() < m.job.Max {
			l := m.newCandidateList(watching)
			watcher.Go(func() { g.watchForNewcomers(watching, l) })
		}
	}
	if err := g.outcome(m.train(ctx, g)); err != nil {
		return err
	}
	// Only a rank that has passed may end the job. Otherwise rank 0 might have died before it saved the result.
	m.stage = enteredLast
	err := g.onHost.Barrier(ccl.LabelCalls(ctx, "elastic: the training function has returned"))
	if err == nil {
		m.stage = passedLast
	}
	return err
}
