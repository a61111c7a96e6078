package msccl

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// defaultEnd is MSCCL's maxBytes for a file that gives none.
const defaultEnd = 1 << 27

// parser reads a program. As in MSCCL, unknown elements and attributes are skipped.
type parser struct {
	*program
	decoder       *xml.Decoder
	line          int // where the latest tag began
	memory, moves int // chunks so far
}

func parse(r io.Reader) (*program, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxFileBytes:
		return nil, fmt.Errorf("%w: the file is larger than %d MiB", ErrLimit, maxFileBytes>>20)
	case bytes.Count(data, []byte("<step")) > maxSteps:
		return nil, fmt.Errorf("%w: the file has more than %d steps", ErrLimit, maxSteps)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, fmt.Errorf("%w: the file has NUL bytes, as UTF-16 does; save it as UTF-8", check.ErrMalformed)
	}
	// All that has a meaning is ASCII, so the encoding of names and comments does not matter.
	p := &parser{decoder: xml.NewDecoder(bytes.NewReader(bytes.ToValidUTF8(data, []byte("?"))))}
	p.decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	if err := p.children("algo", p.algo); err != nil {
		return nil, err
	}
	if p.program == nil {
		return nil, fmt.Errorf("%w: the file has no <algo> element at its top, so it is not an algorithm in MSCCL's XML", check.ErrMalformed)
	}
	return p.program, nil
}

// children calls read for each child of that name, until the present element or the file ends.
// With no name it only passes over them.
func (p *parser) children(name string, read func(*element) error) error {
	for {
		p.line, _ = p.decoder.InputPos()
		token, err := p.decoder.Token()
		switch t := token.(type) {
		case xml.EndElement:
			return nil
		case xml.StartElement:
			if t.Name.Local != name {
				err = p.decoder.Skip()
			} else if err := read(&element{StartElement: t, line: p.line}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w: %w", check.ErrMalformed, err)
		}
	}
}

func (p *parser) algo(e *element) error {
	if p.program != nil {
		e.fail(check.ErrMalformed, "it is the second, and a file holds one algorithm")
		return e.failure()
	}
	p.program = &program{dialect: MSCCL, gpus: make([]*gpu, e.size("ngpus", 1, maxRanks))}
	p.name, _ = e.lookup("name")
	p.chunks = e.size("nchunksperloop", 1, maxChunks/max(1, len(p.gpus)))
	p.channels = e.number("nchannels", 1, math.MaxInt32)
	p.memory = p.chunks * len(p.gpus)
	if proto := e.text("proto"); !slices.Contains([]string{"Simple", "LL", "LL128"}, proto) {
		e.fail(check.ErrMalformed, "proto is %.40q, not Simple, LL or LL128", proto)
	}
	p.collective(e)
	p.calls(e)
	if e.err != nil {
		return e.failure()
	}
	if err := p.children("gpu", p.gpu); err != nil {
		return err
	}
	if rank := slices.Index(p.gpus, nil); rank >= 0 {
		e.fail(check.ErrMalformed, "ngpus is %d, but rank %d has no <gpu>", len(p.gpus), rank)
	}
	return e.failure()
}

func (p *parser) collective(e *element) {
	coll := e.text("coll")
	for kind, name := range collectives {
		if coll == name || coll == reduceScatterInMSCCL && kind == hal.ReduceScatter {
			p.kind = kind
		}
	}
	if p.kind == 0 {
		e.fail(check.ErrMalformed, "coll is %.40q, but only the results of allreduce, allgather, reduce_scatter (or reducescatter), "+
			"alltoall, reduce and broadcast can be proved", coll)
	}
	if e.err == nil && p.chunks%schedule.Parts(p.kind, len(p.gpus)) != 0 {
		e.fail(check.ErrMalformed, "its %d chunks cannot be shared among %d ranks", p.chunks, len(p.gpus))
	}
}

// calls reads the placements and sizes that the file is for, in which the dialects differ.
func (p *parser) calls(e *element) {
	bound := func(name string, unset int64) int64 {
		if _, given := e.lookup(name); given {
			return e.wide(name, 0, math.MaxInt64)
		}
		return unset
	}
	p.inPlace, p.minBytes = e.flag("inplace"), bound("minBytes", 0)
	if _, given := e.lookup("outofplace"); given {
		p.dialect, p.outOfPlace, p.maxBytes = RCCL, e.flag("outofplace"), cmp.Or(bound("maxBytes", 0), math.MaxInt64)
	} else {
		p.outOfPlace, p.maxBytes = !p.inPlace, bound("maxBytes", defaultEnd)-1
	}
	if !p.inPlace && !p.outOfPlace {
		e.fail(check.ErrMalformed, "inplace and outofplace are both 0, so it fits no call")
	}
	if p.minBytes > p.maxBytes {
		e.fail(check.ErrMalformed, "its sizes are from %d to %d bytes, so it fits no call; mend minBytes or maxBytes", p.minBytes, p.maxBytes)
	}
}

func (p *parser) gpu(e *element) error {
	g := &gpu{rank: e.number("id", 0, len(p.gpus)-1)}
	for b := range g.lengths {
		g.lengths[b] = e.size(bufferNames[b:b+1]+"_chunks", 0, maxChunks)
	}
	if p.memory += g.lengths[scratch]; p.memory > maxChunks {
		e.fail(ErrLimit, "the ranks have more than %d chunks in all", maxChunks)
	}
	if p.gpus[g.rank] != nil {
		e.fail(check.ErrMalformed, "it is the second for rank %d", g.rank)
	}
	if e.err != nil {
		return e.failure()
	}
	for _, b := range []buffer{input, output} { // a call's buffers are no longer, whatever the file says
		_, length := p.extent(g.rank, b)
		g.lengths[b] = min(g.lengths[b], length)
	}
	p.gpus[g.rank] = g
	if err := p.children("tb", func(e *element) error { return p.threadBlock(e, g) }); err != nil {
		return err
	}
	if id := slices.Index(g.blocks, nil); id >= 0 {
		e.fail(check.ErrMalformed, "rank %d lacks thread block %d", g.rank, id)
	}
	return e.failure()
}

func (p *parser) threadBlock(e *element, g *gpu) error {
	last := len(p.gpus) - 1
	b := &threadBlock{
		rank: g.rank, id: e.size("id", 0, maxBlocks-1),
		send: e.number("send", -1, last), recv: e.number("recv", -1, last), channel: e.number("chan", 0, p.channels-1),
	}
	g.blocks = append(g.blocks, make([]*threadBlock, max(0, b.id+1-len(g.blocks)))...)
	switch {
	case g.blocks[b.id] != nil:
		e.fail(check.ErrMalformed, "it is the second of that id")
	case b.send == g.rank || b.recv == g.rank:
		e.fail(check.ErrMalformed, "its peer is the rank itself")
	}
	if e.err != nil {
		id, _ := e.lookup("id")
		return fmt.Errorf("rank %d, thread block %.20s (line %d): %w", g.rank, strings.Trim(strconv.Quote(id), `"`), e.line, e.err)
	}
	g.blocks[b.id] = b
	return p.children("step", func(e *element) error { return p.step(e, b) })
}

func (p *parser) step(e *element, b *threadBlock) error {
	s := &step{block: b, index: len(b.steps), number: e.number("s", 0, math.MaxInt32), line: e.line, operation: opNop}
	if e.err != nil {
		s.number = s.index
	}
	name := e.text("type")
	if i := slices.IndexFunc(operations, func(o *operation) bool { return o.name == name }); i >= 0 {
		s.operation = operations[i]
	} else {
		e.fail(check.ErrMalformed, "type is %.40q, not s, r, rcs, rrc, rrs, rrcs, cpy, re or nop", name)
	}
	if s.operation != opNop { // a nop only waits, whatever else it says
		s.count, s.announces = e.size("cnt", 0, maxMoves), e.flag("hasdep")
	}
	if s.readsSrc {
		s.src = e.place("srcbuf", "srcoff", s.count, p.gpus[b.rank])
	}
	if s.writesDst {
		s.dst = e.place("dstbuf", "dstoff", s.count, p.gpus[b.rank])
	}
	if s.depBlock, s.depStep = e.number("depid", -1, maxBlocks-1), -1; s.depBlock >= 0 {
		s.depStep = e.number("deps", 0, math.MaxInt32)
	}
	switch p.moves += s.count; {
	case p.moves > maxMoves:
		e.fail(ErrLimit, "the steps move more than %d chunks in all", maxMoves)
	case s.index == maxBlockSteps:
		e.fail(ErrLimit, "the thread block has more than %d steps", maxBlockSteps)
	case s.sends && b.send < 0:
		e.fail(check.ErrMalformed, "it sends, but its thread block has no peer to send to")
	case s.receives && b.recv < 0:
		e.fail(check.ErrMalformed, "it receives, but its thread block has no peer to receive from")
	case s.folds() && !p.kind.Reduces():
		e.fail(check.ErrMalformed, "it folds, which has no place in %v", p.kind)
	}
	if e.err != nil {
		return fmt.Errorf("%v: %w", s, e.err)
	}
	b.steps = append(b.steps, s)
	return p.children("", nil)
}
