package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control/wire"
)

// DefaultSecret is how a job without a token gets one.
//
// Unless the rendezvous is a SecretCarrier, rank 0 draws the token. The user's processes on its host take it from a
// handover. Ranks on other hosts prove the user's own secret, and are then sent the token under TLS.
type DefaultSecret struct {
	User       func() (string, error) // returns the user's own secret; a job on one host never calls it
	Advice     string                 // how to set a token, for when ranks turn out to share no secret
	Allocation string                 // the scheduler's id for the batch job, compared where both ends have one
}

// A SecretCarrier is a Rendezvous over a channel that only the job's processes can read.
type SecretCarrier interface {
	// Secret returns what rank 0 published, once Listen or Resolve has succeeded. It is empty if nothing was.
	Secret() string
}

// takeCarriedSecret makes the rendezvous's secret, if it has one, the job's token.
func (j *joinParams) takeCarriedSecret() {
	if carrier, ok := j.rendezvous.(SecretCarrier); ok && j.cfg.Default != nil && carrier.Secret() != "" {
		j.cfg.Token, j.cfg.Default = carrier.Secret(), nil
	}
}

// joinRequest is this rank's request to the rendezvous. Without a token it says which job the rank believes it is in.
func (j *joinParams) joinRequest() *requestMsg {
	if j.cfg.Default == nil {
		return &requestMsg{Purpose: forJoin}
	}
	job := fnv.New64a()
	fmt.Fprintln(job, os.Geteuid(), j.size, j.cfg.Job)
	return &requestMsg{Purpose: forJoin, Rank: j.rank, Channel: job.Sum64(), Group: fmt.Sprintf("%.64s", j.cfg.Default.Allocation)}
}

// otherAllocation reports whether a request to the rendezvous comes from another batch job than this rank's.
func (j *joinParams) otherAllocation(request *requestMsg) bool {
	ours := j.joinRequest().Group
	return ours != "" && request.Group != "" && request.Group != ours
}

// authenticate runs the handshake with rank 0. It closes conn on failure.
func (j *joinParams) authenticate(ctx context.Context, conn net.Conn) (net.Conn, error) {
	j.takeCarriedSecret()
	near := onThisHost(conn)
	encrypt := j.cfg.Encrypt && (j.cfg.EncryptLocal || !near)
	if j.cfg.Default == nil {
		return handshake(ctx, conn, j.cfg.Token, encrypt, j.joinRequest())
	}
	if near {
		token, err := takeHandover(ctx, conn.RemoteAddr())
		if err != nil {
			wire.Drop(conn)
			return nil, err
		}
		if j.cfg.Token = token; token != "" {
			return handshake(ctx, conn, token, encrypt, j.joinRequest())
		}
	}

	key, unavailable := j.cfg.Default.User()
	if unavailable != nil {
		key = rand.Text() // it will be refused, and so rank 0 learns of the failure too
	}
	stop := context.AfterFunc(ctx, func() { wire.Drop(conn) })
	secured, _, err := wire.ConnectAsUser(conn, key, codec.Encode(j.joinRequest()))
	if !stop() {
		err = ctx.Err()
	}
	if err == nil {
		return secured, nil
	}
	wire.Drop(conn)
	if !errors.Is(err, wire.ErrUserSecret) {
		return nil, err
	}
	why := "their hosts do not share a home folder, or that is another user's job"
	if near {
		why = "it is another user's process, or in another container"
	} else if unavailable != nil {
		why = fmt.Sprintf("this rank cannot keep one in its home folder (%v)", unavailable)
	}
	return nil, blame(hal.ErrMismatch, []int{0}, "rank 0 at %s and this rank share no secret: %s; %s", conn.RemoteAddr(), why, j.cfg.Default.Advice)
}

// onThisHost reports whether the other end of a TCP connection is in this network namespace.
func onThisHost(conn net.Conn) bool {
	far := ipOf(conn.RemoteAddr())
	if far.IsLoopback() || far == ipOf(conn.LocalAddr()) {
		return true
	}
	nics, _ := systemNICs() // without the list, it counts as another host
	return slices.ContainsFunc(nics, func(n nic) bool { return slices.Contains(n.addrs, far) })
}

// drawSecret gives a job that has no token one, before rank 0 accepts anyone at addr. It returns what ends the handover.
func (b *bootstrap) drawSecret(ctx context.Context, addr net.Addr) (stop func()) {
	if b.takeCarriedSecret(); b.cfg.Default == nil {
		return func() {}
	}
	b.cfg.Token, b.userSecret = rand.Text(), sync.OnceValues(b.cfg.Default.User)
	stop, err := handOver(ctx, addr, b.cfg.Token)
	if err != nil {
		b.cfg.Logger.Warn("ccl: cannot hand the job's secret to this host's ranks, which will use the one in the home folder", "error", err)
		return func() {}
	}
	return sync.OnceFunc(stop)
}

// answer is rank 0's side of authenticate.
func (b *bootstrap) answer(conn net.Conn) (*wire.Caller, error) {
	if b.cfg.Default == nil {
		return wire.Answer(conn, b.cfg.Token)
	}
	caller, err := wire.AnswerUsers(conn, b.cfg.Token, b.userSecret)
	if refused, ok := errors.AsType[*wire.RefusedUser](err); ok && !onThisHost(conn) {
		m, _ := codec.Decode(refused.Request, b.size)
		if request, ok := m.(*requestMsg); ok && request.Rank > 0 && request.Channel == b.joinRequest().Channel && !b.otherAllocation(request) {
			b.post(joinEvent{lockedOut: request.Rank})
		}
	}
	return caller, err
}

// lockouts are the ranks that came from another host as this user and this job, but without rank 0's secret. They have
// given up, so waiting for them is useless. Their word is unproven, so it counts only if no true rank takes their place soon.
type lockouts struct {
	ranks map[int]bool
	due   <-chan time.Time
}

func (l *lockouts) add(rank int) {
	if l.ranks == nil {
		l.ranks, l.due = map[int]bool{}, time.After(lingerAfterMismatch)
	}
	l.ranks[rank] = true
}

// checkLockouts fails the join if a rank that was locked out is still missing.
func (b *bootstrap) checkLockouts() {
	missing := ranksWhere(b.size, func(rank int) bool { return b.lockouts.ranks[rank] && b.joiners[rank] == nil })
	if b.lockouts = (lockouts{}); missing == nil {
		return
	}
	why := "their hosts do not share a home folder"
	if _, err := b.userSecret(); err != nil {
		why = fmt.Sprintf("rank 0 cannot keep one in its home folder (%v)", err)
	}
	b.arrived += len(missing)
	b.fail(blame(hal.ErrMismatch, missing, "rank 0 and %s share no secret: %s; %s", call.Ranks(missing), why, b.cfg.Default.Advice))
}

// Encrypted reports whether some of the group's ranks would use TLS for the data that they send over TCP.
func (g *Group) Encrypted() bool {
	return len(ranksWhere(g.Size(), func(peer int) bool { return peer != g.rank && g.encrypts(peer, forData) })) > 0
}
