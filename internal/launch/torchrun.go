package launch

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
)

func torchrun(e env) (Job, error) {
	job, err := e.place("RANK", "WORLD_SIZE", "LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	// The restart count is no part of the identity, since ranks of one job can disagree on it.
	if id := e.get("TORCHELASTIC_RUN_ID"); id != "" && id != "none" {
		job.ID = "torchrun " + id
	}
	host, port, err := e.master()
	address := net.JoinHostPort(host, strconv.Itoa(port))
	switch {
	case !strings.EqualFold(e.get("TORCHELASTIC_USE_AGENT_STORE"), "true"):
		job.Meet = at(host, port)
	case e.is("LOCAL_WORLD_SIZE", job.Size):
		job.Meet = &local{job: "torchrun at " + address}
	default:
		job.Meet = &agent{host: host, address: address, prefix: "/goccl/" + e.get("TORCHELASTIC_RUN_ID") + "/"}
	}
	return job, err
}

// agent is the rendezvous through the store that torchrun's agent serves on MASTER_PORT.
//
// The store keeps its keys across restarts, so a published address might be a dead rank 0's. Instead, a rank draws a
// numbered ticket, and rank 0 answers tickets only while it is waiting for ranks. An answer is thus newer than its question.
type agent struct {
	host, address, prefix string

	stop    context.CancelFunc
	serving sync.WaitGroup
}

const (
	ticketPoll = 20 * time.Millisecond

	// ticketTimeout is how long a rank waits before it draws again, in case the store has vanished without a word.
	ticketTimeout = 30 * time.Second

	// maxTickets bounds the tickets answered at once. Older ones are drawn again.
	maxTickets = 1 << 16
)

func (a *agent) Listen(ctx context.Context) (net.Listener, error) {
	s, err := dialStore(ctx, a.address)
	if err != nil {
		return nil, a.explain(err)
	}
	// The interface that reaches the store is one that the other hosts reach too, unless the store's name is a loopback alias.
	host := a.host
	if ip := ipOf(s.conn.LocalAddr()); !ip.IsLoopback() {
		host = ip.String()
	}
	listener, err := at(host, 0).Listen(ctx)
	if err != nil {
		s.close()
		return nil, err
	}
	ctx, a.stop = context.WithCancel(context.WithoutCancel(ctx))
	a.serving.Go(func() { a.serve(ctx, s, listener.Addr().String()) })
	return listener, nil
}

// serve answers tickets until ctx ends. While the store is away, the other ranks report it.
func (a *agent) serve(ctx context.Context, s *store, address string) {
	tick := time.NewTicker(ticketPoll)
	defer tick.Stop()
	for {
		if s == nil {
			s, _ = dialStore(ctx, a.address)
		}
		if s != nil && a.answer(ctx, s, address) != nil {
			s.close()
			s = nil
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			if s != nil {
				s.close()
			}
			return
		}
	}
}

func (a *agent) answer(ctx context.Context, s *store, address string) error {
	defer closeWhenDone(ctx, s.conn)()
	drawn, err := s.add(a.prefix+"drawn", 0)
	if err != nil {
		return err
	}
	answered, err := s.add(a.prefix+"answered", 0)
	if err != nil || answered >= drawn {
		return err
	}
	for ticket := max(answered, drawn-maxTickets); ticket < drawn; ticket++ {
		s.set(a.key(ticket+1), address)
	}
	_, err = s.add(a.prefix+"answered", drawn-answered)
	return err
}

func (a *agent) key(ticket int64) string { return a.prefix + strconv.FormatInt(ticket, 10) }

func (a *agent) Resolve(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, ticketTimeout)
	defer cancel()
	s, err := dialStore(ctx, a.address)
	if err != nil {
		return "", a.explain(err)
	}
	defer s.close()
	defer closeWhenDone(ctx, s.conn)()
	ticket, err := s.add(a.prefix+"drawn", 1)
	if err != nil {
		return "", a.explain(err)
	}
	answer, err := s.take(a.key(ticket))
	if err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("rank 0 has not answered through torchrun's store at %s", a.address)
	}
	if err != nil {
		return "", a.explain(err)
	}
	target, err := netip.ParseAddrPort(answer)
	near, far := ipOf(s.conn.LocalAddr()), ipOf(s.conn.RemoteAddr())
	switch {
	case err != nil:
		return "", a.explain(err)
	case target.Addr().IsUnspecified():
		return net.JoinHostPort(a.host, strconv.Itoa(int(target.Port()))), nil
	case target.Addr().IsLoopback() && !far.IsLoopback() && near != far:
		return "", fmt.Errorf("%w: torchrun gave rank 0 a loopback MASTER_ADDR, which this host cannot reach; pass the same --master-addr on every host",
			hal.ErrInvalid)
	}
	return answer, nil
}

func (a *agent) explain(err error) error {
	return fmt.Errorf("using torchrun's store at %s (MASTER_ADDR and MASTER_PORT; it needs PyTorch 2.2 or later): %w", a.address, err)
}

func (a *agent) Close() error {
	if a.stop != nil {
		a.stop()
	}
	a.serving.Wait()
	return nil
}
