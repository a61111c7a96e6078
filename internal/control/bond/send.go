package bond

import (
	"cmp"
	"net"
	"slices"
	"time"
)

const (
	// maxPending is how much is copied before any path has taken it.
	maxPending = 1 << 20
	// directLimit is how much a path may have under way for a writer to use it itself. Any socket takes that without blocking.
	directLimit = 8 << 10
)

// sender is the state of the outgoing stream.
type sender struct {
	copied         uint64 // bytes that have been made into chunks
	counted        uint64 // of those, the ones that the caller has been told are written
	peerConsumed   uint64
	pending        []*chunk // on no path, by offset
	pendingBytes   int
	unacknowledged int // chunks
	writeErr       error
}

// Write implements net.Conn. As on a socket, the bytes are with the kernel when it returns.
func (c *Conn) Write(b []byte) (n int, err error) {
	c.writeTurn.Lock()
	defer c.writeTurn.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for n < len(b) {
		if err := c.writeBy.err(); err != nil {
			if c.copied > c.counted {
				c.writeErr = err
			}
			return n, err
		}
		more, err := c.write([][]byte{b[n:]})
		if n += more; err != nil {
			return n, err
		}
		if more == 0 && c.writeBy.err() == nil {
			c.changed.Wait()
		}
	}
	return n, nil
}

// TryWrite is Write without the waiting. The next call must offer the bytes that this one did not count, and may add more.
func (c *Conn) TryWrite(queue [][]byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.write(queue)
}

func (c *Conn) write(queue [][]byte) (int, error) {
	if c.err == nil && c.writeErr == nil && !c.closed {
		c.cut(queue)
		c.dispatch()
	}
	written, sending := c.copied, false
	unwritten := func(k *chunk) {
		if !k.written {
			written = min(written, k.offset)
		}
	}
	for _, k := range c.pending {
		unwritten(k)
	}
	for _, p := range c.paths {
		if p.writing != nil {
			unwritten(p.writing)
			sending = true
		}
	}
	written = max(written, c.counted) // a chunk whose write failed was counted while it waited to be sent again
	n := int(written - c.counted)
	switch {
	case c.writeErr != nil:
		return 0, c.writeErr
	case n > 0 || sending && !c.closed: // the peer may have read the last bytes and closed before their write has returned
		c.counted = written
		return n, nil
	case c.closed:
		return 0, net.ErrClosed
	}
	return 0, c.err
}

// cut copies into chunks as much of queue as there is room for, after what it has copied before.
func (c *Conn) cut(queue [][]byte) {
	at, left := int(c.copied-c.counted), 0
	for i := 0; i < len(queue) && left < at+window; i++ {
		left += len(queue[i])
	}
	for left -= at; left > 0 && c.pendingBytes < maxPending; {
		size := min(left, maxChunk)
		if c.copied+uint64(size) > c.peerConsumed+window {
			return
		}
		k := newChunk(c.copied, size)
		for to := k.bytes(); len(to) > 0; {
			for at >= len(queue[0]) {
				queue, at = queue[1:], at-len(queue[0])
			}
			n := copy(to, queue[0][at:])
			to, at = to[n:], at+n
		}
		c.pending = append(c.pending, k)
		c.copied, c.pendingBytes, c.unacknowledged, left = c.copied+uint64(size), c.pendingBytes+size, c.unacknowledged+1, left-size
	}
}

// dispatch has the pending chunks sent. It sends a single short one itself, which spares a trip through the scheduler.
func (c *Conn) dispatch() {
	if len(c.pending) == 1 && len(c.paths) > 0 {
		if p := c.paths[0]; !p.busy && p.usable() && p.underWay+c.pendingBytes <= directLimit {
			c.transmit(p, c.take(p))
		}
	}
	for _, p := range c.paths {
		if !p.busy && (len(c.pending) > 0 || p.owes || p.err != nil || c.err != nil) {
			c.work.Broadcast()
			return
		}
	}
}

// take removes the first pending chunk that p should carry, if any.
func (c *Conn) take(p *path) *chunk {
	i := slices.IndexFunc(c.pending, func(k *chunk) bool {
		if k.size() < longChunk {
			return p == c.paths[0]
		}
		return c.helps(p, k)
	})
	if i < 0 {
		return nil
	}
	k := c.pending[i]
	c.pending, c.pendingBytes = slices.Delete(c.pending, i, i+1), c.pendingBytes-k.size()
	return k
}

// helps reports whether p would deliver k before any other path could deliver all that is pending. So a slow link takes
// a share of long transfers, and does not hold up their ends. A path whose speed is not known counts as equal to the other.
func (c *Conn) helps(p *path, k *chunk) bool {
	return !slices.ContainsFunc(c.paths, func(other *path) bool {
		mine, theirs := float64(p.underWay+k.size()), float64(other.underWay+c.pendingBytes)
		if p.speed.known() && other.speed.known() {
			mine, theirs = p.speed.seconds(mine), other.speed.seconds(theirs)
		}
		return other.usable() && theirs < mine
	})
}

// transmit writes k, or only a header if k is nil. It releases c.mu meanwhile.
func (c *Conn) transmit(p *path, k *chunk) {
	h, frame := header{flags: p.flags, received: p.received, consumed: c.consumed}, p.header[:]
	if k != nil {
		h.size, h.offset, frame = k.size(), k.offset, k.frame
		p.sent, p.underWay = append(p.sent, k), p.underWay+h.size
		if h.size >= longChunk {
			k.sentAt = time.Now()
		}
		if len(c.pending) > 0 {
			c.work.Broadcast() // this may have made another path the best
		}
	}
	if p.wantsAnswer() || k != nil && c.closed {
		h.flags, p.asked = h.flags|flagAnswer, p.settled+uint32(len(p.sent))
	}
	h.put(frame)
	c.announced = c.consumed
	p.busy, p.writing, p.owes, p.flags = true, k, false, 0
	c.mu.Unlock()
	_, err := p.conn.Write(frame)
	c.mu.Lock()
	p.busy, p.writing = false, nil
	// After an error it is the reader that drops p, since the last bytes of a peer that has gone may still wait to be read.
	p.writeErr = cmp.Or(p.writeErr, err)
	if k != nil {
		k.written = k.written || err == nil
		c.settle(p)
		c.signal()
	}
}

// wantsAnswer allows one question at a time. Answers that queue behind each other on a busy link look to BBR like all that
// their connection can carry, and it then paces the next long transfer to their rate.
func (p *path) wantsAnswer() bool {
	return p.underWay > directLimit/2 && int32(p.asked-p.acknowledged) <= 0
}

// settle releases the chunks that p's peer has acknowledged.
func (c *Conn) settle(p *path) {
	n := 0
	for ; p.settled != p.acknowledged && p.sent[n] != p.writing; n++ {
		k := p.sent[n]
		if k.size() >= longChunk {
			p.speed.add(k)
		}
		p.settled, p.underWay = p.settled+1, p.underWay-k.size()
		k.release()
	}
	if n > 0 {
		p.sent, c.unacknowledged = slices.Delete(p.sent, 0, n), c.unacknowledged-n
		c.endIfDelivered()
	}
}

// speed is what a path has lately delivered, and the time for which it had something to deliver.
type speed struct {
	bytes, time float64
	lastAt      time.Time // of the last acknowledgement
}

func (s *speed) known() bool                   { return s.time > 0 }
func (s *speed) seconds(bytes float64) float64 { return bytes * s.time / s.bytes }

// add counts a chunk that has just been acknowledged.
func (s *speed) add(k *chunk) {
	const kept = 1 - 1.0/64
	now := time.Now()
	took := min(now.Sub(k.sentAt), now.Sub(s.lastAt))
	s.bytes, s.time, s.lastAt = s.bytes*kept+float64(k.size()), s.time*kept+took.Seconds(), now
}
