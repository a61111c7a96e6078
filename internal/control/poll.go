package control

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// SilenceLimit is how long a poll goes on after the last answer. A rank that is still silent then has been for
	// at least this long, however busy the rank that asks is.
	SilenceLimit = time.Second
	silenceTicks = 10

	// maxDetails is how many answers Poll returns, since every rank may be waiting for them.
	maxDetails = 5
	// maxAsked is how many ranks one message of Ask names.
	maxAsked = 256
	// maxSilentPollers is how many silent ranks are passed over before a rank polls for itself.
	maxSilentPollers = 3
)

// Answers is the result of a poll. A rank that has gone, or that answered with nothing, is not in it.
type Answers struct {
	Ranks  []int    // those that answered with something, ascending
	Data   [][]byte // their answers; from Poll, only the first few
	Silent []int    // those that did not answer, ascending
}

// A request is a poll or a ping of this rank's that waits for its reply.
type request struct {
	pong    *pongMsg
	answers *Answers
}

// A poll is one that this rank carries out, for itself or for others.
type poll struct {
	askers   []asker
	open     map[int]bool // the ranks that have not answered: true once they have been asked
	answers  map[int][]byte
	answered bool // since the last look
}

type asker struct {
	link *link
	id   uint64
}

func (g *Group) newRequest() (uint64, *request) {
	g.serial++
	r := new(request)
	g.requests[g.serial] = r
	return g.serial, r
}

// Poll puts a question of up to MaxPayload bytes to every rank's Handler, this rank's too. The coordinator, or else the
// next rank that answers, asks each rank once for all who have that question at the time. Poll works after Fail.
// The handler has heard what each rank said before its answer, and the result is empty if ctx ends.
func (g *Group) Poll(ctx context.Context, question []byte) Answers {
	return g.request(ctx, &pollMsg{Questions: [][]byte{question}})
}

// Ask is Poll for some ranks, with a question for each. Together, any 256 of them are at most MaxPayload bytes.
func (g *Group) Ask(ctx context.Context, questions map[int][]byte) (all Answers) {
	for ranks := range slices.Chunk(slices.Sorted(maps.Keys(questions)), maxAsked) {
		m := &pollMsg{Ranks: ranks}
		for _, rank := range ranks {
			m.Questions = append(m.Questions, questions[rank])
		}
		some := g.request(ctx, m)
		all = Answers{append(all.Ranks, some.Ranks...), append(all.Data, some.Data...), append(all.Silent, some.Silent...)}
	}
	return all
}

func (g *Group) request(ctx context.Context, m *pollMsg) Answers {
	g.mu.Lock()
	defer g.mu.Unlock()
	id, r := g.newRequest()
	defer delete(g.requests, id)
	m.ID = id
	done := func() bool { return r.answers != nil || g.closed || ctx.Err() != nil }

	last := (g.rank - g.coordinator + g.Size()) % g.Size() // pollers are tried in turn, from the coordinator on
	if m.Ranks != nil {
		last = min(last, 1) // a few ranks are better asked directly than through a third
	}
	var silentHosts []string
	for i := 0; i < last && len(silentHosts) < maxSilentPollers && !done(); i++ {
		poller := (g.coordinator + i) % g.Size()
		host := g.members[poller].Host
		hostDown := host != g.members[g.rank].Host && slices.Contains(silentHosts, host)
		if !hostDown && g.delegate(ctx, poller, m, r) {
			silentHosts = append(silentHosts, host)
		}
	}
	if !done() {
		g.routes[g.rank].send(m)
	}
	if g.await(ctx, done) != nil || r.answers == nil {
		return Answers{}
	}
	g.awaitHandler(ctx)
	return *r.answers
}

// delegate has poller carry out m. It returns once there is a result, or poller has gone or proves silent.
func (g *Group) delegate(ctx context.Context, poller int, m *pollMsg, r *request) (silent bool) {
	if l := g.routes[poller]; l != nil && l.silent {
		return true
	}
	sent := false
	over := func() bool {
		sent = sent || g.sendTo(poller, m)
		return r.answers != nil || g.isAbsent(poller)
	}
	alive := func() bool { return over() || r.pong != nil }
	for r.pong = nil; g.awaitOrSilence(ctx, alive, new(bool)); r.pong = nil {
		if g.awaitOrSilence(ctx, over, new(bool)) {
			return false
		}
		g.routes[poller].send(&pingMsg{m.ID}) // it may have frozen since it took the poll
	}
	if l := g.routes[poller]; l != nil && ctx.Err() == nil {
		l.silent = true
	}
	return true
}

// sendTo sends m to peer, or else starts to make a link to it.
func (g *Group) sendTo(peer int, m wire.Message) (sent bool) {
	g.linkDirectly(peer, false)
	g.routes[peer].send(m)
	return g.routes[peer] != nil
}

// isAbsent reports whether rank has gone, or is no longer at its address.
func (g *Group) isAbsent(rank int) bool {
	w := g.attempts[rank]
	return g.isGone(rank) || w != nil && w.absent
}

// awaitOrSilence is await, but gives up once *heard has not been set for SilenceLimit. That time is counted in ticks,
// so a pause of this process counts against nobody. Ranks in one process cannot be silent to each other.
func (g *Group) awaitOrSilence(ctx context.Context, done func() bool, heard *bool) bool {
	if g.InProcess() {
		return g.await(ctx, done) == nil
	}
	for silent := 0; silent < silenceTicks && ctx.Err() == nil && !g.closed; silent++ {
		tick, cancel := context.WithTimeout(ctx, SilenceLimit/silenceTicks)
		err := g.await(tick, done)
		if cancel(); err == nil {
			return true
		}
		if *heard {
			silent, *heard = -1, false
		}
	}
	return false
}

// awaitHandler waits until the handler has heard all that has happened so far.
func (g *Group) awaitHandler(ctx context.Context) {
	heard := !g.dispatching
	if !heard {
		g.emit(func(Handler) {
			g.mu.Lock()
			defer g.mu.Unlock()
			heard = true
			g.wake()
		})
	}
	_ = g.await(ctx, func() bool { return heard })
}

func (g *Group) onPoll(l *link, m *pollMsg) {
	l.send(&pongMsg{ID: m.ID})
	everyone, key := m.Ranks == nil, string(m.Questions[0])
	if p := g.sharedPolls[key]; everyone && p != nil {
		p.askers = append(p.askers, asker{l, m.ID})
		return
	}
	g.serial++
	id, p := g.serial, &poll{askers: []asker{{l, m.ID}}, open: map[int]bool{}, answers: map[int][]byte{}}
	g.polls[id] = p
	questions := map[int][]byte{}
	for i, rank := range m.Ranks {
		p.open[rank], questions[rank] = false, m.Questions[i]
	}
	if everyone {
		g.sharedPolls[key] = p
		for rank := range g.Size() {
			p.open[rank], questions[rank] = false, m.Questions[0]
		}
	}
	g.wg.Go(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		began := time.Now()
		g.awaitOrSilence(g.ctx, func() bool {
			awaited := false
			for rank, asked := range p.open {
				if g.isAbsent(rank) {
					delete(p.open, rank)
					continue
				}
				if !asked {
					p.open[rank] = g.sendTo(rank, &askMsg{id, l.peer, questions[rank]})
				}
				// One that has been silent since an earlier poll has had its time, and gets only a tick.
				awaited = awaited || g.routes[rank] == nil || !g.routes[rank].silent || time.Since(began) < SilenceLimit/silenceTicks
			}
			return !awaited
		}, &p.answered)
		for rank, asked := range p.open {
			if to := g.routes[rank]; asked && to != nil && !g.InProcess() {
				to.silent = true
			}
		}
		if delete(g.polls, id); everyone {
			delete(g.sharedPolls, key)
		}
		g.finishPoll(p, everyone)
	})
}

func (g *Group) finishPoll(p *poll, everyone bool) {
	result := Answers{Ranks: slices.Sorted(maps.Keys(p.answers)), Silent: slices.Sorted(maps.Keys(p.open))}
	for i, rank := range result.Ranks {
		if i < maxDetails || !everyone {
			result.Data = append(result.Data, p.answers[rank])
		}
	}
	for _, a := range p.askers {
		a.link.send(&answersMsg{a.id, result})
	}
}

func (g *Group) onAsk(l *link, ask *askMsg) {
	g.emit(func(h Handler) {
		m := &answerMsg{ask.ID, h.Answer(ask.Asker, ask.Question)}
		g.mu.Lock()
		defer g.mu.Unlock()
		l.send(m)
	})
}

func (g *Group) onAnswer(from int, m *answerMsg) {
	p := g.polls[m.ID]
	if p == nil || !p.open[from] {
		return
	}
	delete(p.open, from)
	if p.answered = true; len(m.Data) > 0 {
		p.answers[from] = m.Data
	}
	if len(p.open) == 0 {
		g.wake()
	}
}

// ping waits until all that a rank of the star has said so far has arrived. It returns nil if ctx ends or that rank goes first.
func (g *Group) ping(ctx context.Context, rank int) *pongMsg {
	id, r := g.newRequest()
	defer delete(g.requests, id)
	g.routes[rank].send(&pingMsg{id})
	_ = g.await(ctx, func() bool { return r.pong != nil || g.isGone(rank) })
	return r.pong
}
