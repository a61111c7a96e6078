package elastic

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A pingServer tells whoever connects the ID of its process, which so can be told from one that is dead or frozen while no
// communicator joins them. The caller may then send a notice, and the ping server closes the connection once it has taken that.
type pingServer struct {
	peer
	sign   func([]byte) []byte
	notice atomic.Pointer[notice] // the latest
	stop   func()
}

// A notice is rank 0's word that its group ends with the Commit of this step. It comes before rank 0 enters that Commit,
// which can therefore be a plain barrier.
type notice struct{ group, step int }

const (
	noticeBytes = 16 + sha256.Size
	callerLimit = 256 // connections at once
)

// encode returns the notice for one process.
func (n notice) encode(id string, sign func([]byte) []byte) []byte {
	numbers := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(n.group)), uint64(n.step))
	return append(numbers, sign(fmt.Appendf(nil, "notice %s %d %d", id, n.group, n.step))...)
}

// newPingServer serves l, which it takes over. A caller has until timeout to send its notice.
func newPingServer(l net.Listener, id string, sign func([]byte) []byte, timeout time.Duration) *pingServer {
	s := &pingServer{peer: peer{ID: id, PingAddr: l.Addr().String()}, sign: sign}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	s.stop = func() {
		cancel()
		l.Close()
		serving.Wait()
	}
	callers := make(chan struct{}, callerLimit)
	serving.Go(func() {
		for ctx.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				sleep(ctx, 10*time.Millisecond) // out of descriptors, for now
				continue
			}
			_ = conn.SetDeadline(time.Now().Add(timeout))
			_, _ = io.WriteString(conn, id) // too short to block, and the caller will try again
			select {
			case callers <- struct{}{}:
				serving.Go(func() {
					s.readNotice(ctx, conn)
					<-callers
				})
			default:
				conn.Close()
			}
		}
	})
	return s
}

func (s *pingServer) readNotice(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	message := make([]byte, noticeBytes)
	if _, err := io.ReadFull(conn, message); err != nil {
		return
	}
	n := notice{int(binary.BigEndian.Uint64(message)), int(binary.BigEndian.Uint64(message[8:]))}
	if hmac.Equal(message, n.encode(s.ID, s.sign)) {
		s.notice.Store(&n)
	}
}

var errReplaced = errors.New("another process has its port")

// ping returns nil if the ping server of p answers within limit, and has taken the notice, if there is one.
func (p peer) ping(ctx context.Context, limit time.Duration, notice []byte) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.PingAddr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	id := make([]byte, len(p.ID))
	switch _, err := io.ReadFull(conn, id); {
	case err != nil:
		return err
	case string(id) != p.ID:
		return errReplaced
	case notice == nil:
		return nil
	}
	if _, err := conn.Write(notice); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}
