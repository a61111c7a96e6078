package bond

import (
	"bufio"
	"io"
	"net"

	"github.com/ccl/ccl/internal/control/wire"
)

// receiver is the state of the incoming stream.
type receiver struct {
	held      map[uint64]*chunk // by offset
	next      uint64            // the offset of the first chunk that has not been read to its end
	consumed  uint64
	announced uint64 // the value of consumed in the latest header, or the one that is due
}

// Read implements net.Conn.
func (c *Conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if err := c.readBy.err(); err != nil {
			return 0, err
		}
		if n, err := c.read(b); n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		c.changed.Wait()
	}
}

// TryRead is Read without the waiting.
func (c *Conn) TryRead(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.read(b)
}

// read takes from one chunk, so that the paths do not wait long for c.mu.
func (c *Conn) read(b []byte) (int, error) {
	k := c.held[c.next]
	if c.closed {
		return 0, net.ErrClosed
	} else if k == nil {
		return 0, c.err
	}
	n := copy(b, k.bytes()[c.consumed-c.next:])
	if c.consumed += uint64(n); c.consumed == c.next+uint64(k.size()) {
		delete(c.held, c.next)
		c.next = c.consumed
		k.release()
	}
	if c.consumed-c.announced >= window/8 {
		c.announced = c.consumed
		c.ping()
	}
	return n, nil
}

// receive reads p until that fails.
func (c *Conn) receive(p *path) error {
	r := bufio.NewReader(p)
	var b [headerSize]byte
	for {
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return err
		}
		h := headerOf(b[:])
		var k *chunk
		if h.size > maxChunk {
			return wire.ErrMalformed
		} else if h.size > 0 {
			k = newChunk(h.offset, h.size)
			if _, err := io.ReadFull(r, k.bytes()); err != nil {
				return err
			}
		}
		if err := c.accept(p, h, k); err != nil {
			return err
		}
	}
}

// accept acts on a header that has come over p, and on its chunk if it has one.
func (c *Conn) accept(p *path, h header, k *chunk) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case p.err != nil:
		return p.err
	case h.received-p.settled > uint32(len(p.sent)), h.consumed > c.copied, h.offset > c.consumed+window-uint64(h.size):
		return wire.ErrMalformed
	}
	c.opened, p.opened = true, true
	p.acknowledged, p.owes, c.peerConsumed = h.received, p.owes || h.flags&flagAnswer != 0, max(c.peerConsumed, h.consumed)
	c.settle(p)
	p.owes = p.owes || p.wantsAnswer()
	if k != nil {
		if p.received++; k.offset < c.next || c.held[k.offset] != nil || c.closed {
			k.release()
		} else {
			c.held[k.offset] = k
		}
	}
	if h.flags&flagEnd != 0 {
		c.end(io.EOF)
	}
	if p.owes || len(c.pending) > 0 {
		c.work.Broadcast()
	}
	c.signal()
	return nil
}
