package elastic

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/ccl/ccl"
)

// A candidateList is what one process knows of the candidates for the group after last.
type candidateList struct {
	store    *signedStore
	logger   *slog.Logger
	detector *failureDetector
	job      string
	group    int
	last     *roster

	names      []string // of the candidates, by seniority
	decided    bool
	candidates map[string]candidate // those that have been read
	rejected   map[string]bool
	grew       time.Time // when one was last read
}

// newCandidateList returns a list that shares nothing with m that changes. The caller stops its detector.
func (m *member) newCandidateList(ctx context.Context) *candidateList {
	return &candidateList{
		store: m.store, logger: m.logger, detector: newFailureDetector(ctx, m.heartbeat), job: m.jobID, group: m.group + 1, last: m.roster,
		candidates: map[string]candidate{}, rejected: map[string]bool{},
	}
}

func (l *candidateList) list(ctx context.Context) error {
	names, err := l.store.list(ctx, l.group)
	if err == nil {
		l.decided = slices.Contains(names, rosterName)
		l.names = slices.DeleteFunc(names, func(name string) bool { return name == rosterName })
		slices.SortFunc(l.names, l.last.bySeniority())
	}
	return err
}

// read gets the new candidates. Once the job has a state to lose, a bad entry among them is only logged.
func (l *candidateList) read(ctx context.Context) error {
	for _, name := range l.names {
		if _, known := l.candidates[name]; known || l.rejected[name] {
			continue
		}
		switch e, err := l.store.get(ctx, l.job, l.group, name); {
		case errors.Is(err, errBadEntry) && l.job != "":
			l.rejected[name] = true
			l.logger.Error("elastic: passing over a request to join", "error", err)
		case err != nil:
			return err
		case e != nil:
			l.candidates[name], l.grew = *e.Candidate, time.Now()
		}
	}
	return nil
}

// gatherTime is how long a first group that is not full waits for one more process.
const gatherTime = 500 * time.Millisecond

// An election is a process's wait for the next roster. It decides only when to propose, and whom to leave out.
type election struct {
	*candidateList
	m        *member
	posted   time.Time // when the process became a candidate
	deadline time.Time
	present  int  // candidates that answer
	allDead  bool // at the previous look, every process that might have had the state was dead
}

// nextRoster makes this process a candidate for the next group, and returns the decision, which may leave it out.
func (m *member) nextRoster(ctx context.Context) (*roster, error) {
	e := &election{candidateList: m.newCandidateList(ctx), m: m, deadline: time.Now().Add(m.timeout)}
	defer e.detector.stop()
	var next *roster
	err := m.retry(ctx, &e.deadline, func() (done bool, err error) {
		next, err = e.look(ctx)
		return next != nil, err
	})
	if !errors.Is(err, errTooLong) {
		return next, err
	}
	if m.Holds != holdsJob && m.group > 0 && propose(e.last, slices.Collect(maps.Values(e.candidates)), m.job.Max) == nil {
		return nil, fmt.Errorf("%w: no member of group %d has come within %v; %s", ErrLost, m.group, m.timeout, afterLoss)
	}
	return nil, m.withLastFailure(fmt.Errorf("elastic: %w: after %v, only %d of the %d members that Min asks for are here",
		context.DeadlineExceeded, m.timeout, e.present, m.job.Min))
}

const afterLoss = "start again from a checkpoint, with an empty store"

// look returns the roster if there is one, and otherwise does what is due.
func (e *election) look(ctx context.Context) (*roster, error) {
	m := e.m
	if err := e.list(ctx); err != nil {
		return nil, err
	}
	if e.decided {
		return m.readRoster(ctx)
	}
	if m.stage == passedLast {
		return e.decide(ctx, &roster{Finished: true, Step: m.Step})
	}
	if e.posted.IsZero() {
		if err := m.becomeCandidate(ctx); err != nil {
			return nil, err
		}
		e.posted = time.Now()
		return nil, nil
	}

	// Any candidate could propose. The junior ones hold back, so that a large job does not swamp the store.
	place := slices.Index(e.names, m.pingServer.ID)
	if m.mayLead() && time.Since(e.posted) < min(time.Duration(place*place)*20*time.Millisecond, m.heartbeat) {
		return nil, nil
	}
	if err := e.read(ctx); err != nil {
		return nil, err
	}
	if m.mayLead() {
		if next := e.proposal(); next != nil {
			return e.decide(ctx, next)
		}
	}
	if m.Holds == holdsJob || m.group == 0 {
		return nil, nil
	}
	return nil, e.awaitHolder()
}

func (e *election) decide(ctx context.Context, next *roster) (*roster, error) {
	proposal := e.m.entry()
	if proposal.Roster = next; proposal.Job == "" {
		proposal.Job = e.m.pingServer.ID
	}
	if err := e.store.create(ctx, e.group, rosterName, proposal); err != nil {
		return nil, err
	}
	return e.m.readRoster(ctx)
}

// proposal returns the group of the candidates that answer, or nil if it is too small or others may yet come.
func (e *election) proposal() *roster {
	m, waited := e.m, time.Since(e.posted)
	if m.Holds != holdsJob {
		waited = time.Since(e.grew) // it may have been a spare for long
	}
	var present []candidate
	expecting := false
	here := map[string]bool{}
	lead := 0 // of the holders that answer over those that ask but are cut off
	for _, c := range e.candidates {
		switch seen := e.detector.of(c.peer); {
		case seen == answering && c.Holds == holdsJob && m.Holds != holdsJob:
			return nil // that one knows better whom to wait for
		case seen == answering:
			present, here[c.ID] = append(present, c), true
		case seen == unknown && time.Since(e.grew) < m.heartbeat/10:
			expecting = true
		}
		switch {
		case c.Holds != holdsJob:
		case here[c.ID]:
			lead++
		case e.detector.of(c.peer) != dead:
			lead--
		}
	}
	// The smaller side of a partition lets the larger propose first.
	expecting = expecting || lead < 0 && waited < 3*m.heartbeat
	for _, p := range e.last.Members {
		// One that answers is still in its step. One that the failure was blamed on gets only a moment.
		late := m.blamed[p.ID] && waited > m.heartbeat/10 || m.timeout > 0 && waited > m.timeout/2
		if seen := e.detector.of(p); !here[p.ID] && !late && (seen == answering || seen == unknown) {
			expecting = true
		}
	}
	e.present = len(present)
	gathering := m.group == 0 && len(present) < m.job.Max && time.Since(e.grew) < gatherTime
	if expecting || gathering || !here[m.pingServer.ID] || len(present) < m.job.Min {
		return nil
	}
	return propose(e.last, present, m.job.Max)
}

// awaitHolder puts off the deadline while a process that may have the state answers, and fails once all are dead.
func (e *election) awaitHolder() error {
	allDead := true
	for _, p := range e.last.Members {
		if c, asks := e.candidates[p.ID]; asks && c.Holds != holdsJob {
			// If it can vouch that nothing was committed, the job can begin anew from a process's own state.
			allDead = allDead && (!e.last.Fresh || e.detector.of(p) == dead)
			continue
		}
		seen := e.detector.of(p)
		if allDead = allDead && seen == dead; seen == answering {
			e.deadline = time.Now().Add(e.m.timeout)
			break
		}
	}
	// They may have finished the job just before they died, which the next look shows.
	if allDead && e.allDead {
		return leaving{fmt.Errorf("%w: every member of group %d that had it has ended; %s", ErrLost, e.m.group, afterLoss)}
	}
	e.allDead = allDead
	return nil
}

var errTooLong = errors.New("the wait is over")

// retry calls try until it is done. It outlasts failures of the store until the deadline, which try may move.
func (m *member) retry(ctx context.Context, deadline *time.Time, try func() (done bool, err error)) error {
	least := 2*time.Millisecond + time.Duration(len(m.roster.Members))*100*time.Microsecond
	failing := false
	for pace := newPace(least, 250*time.Millisecond); ; pace.sleep(ctx) {
		done, err := try()
		_, final := errors.AsType[leaving](err)
		late := m.timeout > 0 && time.Now().After(*deadline)
		switch {
		case done && err == nil:
			return nil
		case ctx.Err() != nil:
			return ended(ctx)
		case final || errors.Is(err, ccl.ErrInvalid):
			return err
		case late && err != nil:
			return fmt.Errorf("elastic: %w: after %v, the store still fails: %w", context.DeadlineExceeded, m.timeout, err)
		case late:
			return errTooLong
		case err != nil && !failing:
			m.logger.Warn("elastic: waiting for the store", "error", err)
		}
		failing = err != nil
	}
}

func ended(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("elastic: %w: %w", ctx.Err(), cause)
	}
	return fmt.Errorf("elastic: %w", context.Cause(ctx))
}
