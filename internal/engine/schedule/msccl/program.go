// Package msccl reads and writes algorithms in the XML of Microsoft's MSCCL and of AMD's RCCL.
//
// A file gives each rank thread blocks that run side by side, on three buffers and over connections that buffer.
// Read shows that they cannot deadlock (order.go) or race (race.go), so the file has one flow of data whatever the
// timing. It turns that flow into plans (flow.go, plan.go), which package check proves and the engine runs like its own.
package msccl

import (
	"errors"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// The ways in which a file can be wrong, besides those of package check.
var (
	ErrBounds = errors.New("access out of bounds")
	ErrRace   = errors.New("race")
	ErrLimit  = errors.New("past a limit")
)

// Limits on one file. They keep the time and memory of a proof in proportion to the file's size.
const (
	maxFileBytes  = 64 << 20
	maxSteps      = 1 << 18
	maxRanks      = 1024
	maxBlocks     = 256     // thread blocks of a rank
	maxBlockSteps = 4096    // steps of a thread block
	maxChunks     = 1 << 20 // in the vectors and scratch buffers of all ranks
	maxMoves      = 1 << 20 // the sum of the steps' counts
	maxRaceWork   = 1 << 30 // the steps times the thread blocks of those ranks whose own dependencies leave a race open
)

// Dialect names one of the two forms of the XML.
type Dialect string

// The dialects. Azure's executor reads RCCL's.
const (
	MSCCL Dialect = "msccl"
	RCCL  Dialect = "rccl"
)

// program is a file as it is written.
type program struct {
	name                string
	dialect             Dialect
	kind                hal.Kind
	chunks, channels    int
	inPlace, outOfPlace bool
	minBytes, maxBytes  int64 // both included
	gpus                []*gpu
}

type gpu struct {
	rank    int
	lengths [3]int // by buffer, in chunks
	blocks  []*threadBlock
}

type threadBlock struct {
	rank, id            int
	send, recv, channel int // a peer is -1 for none
	steps               []*step
}

type buffer uint8

const (
	input buffer = iota
	output
	scratch
)

const bufferNames = "ios"

// place is the first of a step's chunks.
type place struct {
	buffer buffer
	offset int
}

func (p place) plus(n int) place { return place{p.buffer, p.offset + n} }
func (p place) String() string   { return fmt.Sprintf("%c[%d]", bufferNames[p.buffer], p.offset) }

// operation is what a type of step does. It folds if it has two operands.
type operation struct {
	name               string
	receives, readsSrc bool
	readsDst           bool
	sends, writesDst   bool
}

func (o *operation) folds() bool { return o.readsSrc && (o.receives || o.readsDst) }

var (
	opSend       = &operation{name: "s", readsSrc: true, sends: true}
	opRecv       = &operation{name: "r", receives: true, writesDst: true}
	opRecvReduce = &operation{name: "rrc", receives: true, readsSrc: true, writesDst: true}
	opCopy       = &operation{name: "cpy", readsSrc: true, writesDst: true}
	opReduce     = &operation{name: "re", readsSrc: true, readsDst: true, writesDst: true}
	opNop        = &operation{name: "nop"}

	operations = []*operation{
		opSend, opRecv, opRecvReduce, opCopy, opReduce, opNop,
		{name: "rcs", receives: true, writesDst: true, sends: true},
		{name: "rrs", receives: true, readsSrc: true, sends: true},
		{name: "rrcs", receives: true, readsSrc: true, writesDst: true, sends: true},
	}
)

type step struct {
	*operation
	block        *threadBlock
	index        int // in block.steps
	number, line int // its attribute s, and where it is in the file
	src, dst     place
	count        int

	depBlock, depStep int // -1 for none
	announces         bool

	// From program.order.
	turn          int   // its place in that order
	after, sender *step // the step that ends its wait, and the one whose message it receives
}

func (s *step) String() string {
	return fmt.Sprintf("rank %d, thread block %d, step %d (line %d)", s.block.rank, s.block.id, s.number, s.line)
}

func (s *step) fail(kind error, format string, args ...any) error {
	return fmt.Errorf("%v: %w: %s", s, kind, fmt.Sprintf(format, args...))
}

// collectives gives the value of the attribute coll, which for one of them depends on the dialect.
var collectives = map[hal.Kind]string{
	hal.AllReduce: "allreduce", hal.AllGather: "allgather", hal.ReduceScatter: "reducescatter", hal.AllToAll: "alltoall",
	hal.Reduce: "reduce", hal.Broadcast: "broadcast",
}

const reduceScatterInMSCCL = "reduce_scatter"

// extent returns the chunks of the vector that a rank's input or output stands for.
func (p *program) extent(rank int, b buffer) (first, length int) {
	if b == input && p.kind == hal.AllGather || b == output && p.kind == hal.ReduceScatter {
		part := p.chunks / schedule.Parts(p.kind, len(p.gpus))
		return rank * part, part
	}
	return 0, p.chunks
}

// memory numbers the chunks of one rank, so that two names of the same chunk get the same number.
// The output comes first, at its place in the vector.
type memory struct {
	starts [3]int // by buffer
	size   int
}

func (p *program) memory(rank int, inPlace bool) memory {
	in, _ := p.extent(rank, input)
	out, _ := p.extent(rank, output)
	if !inPlace {
		in += p.chunks
	}
	return memory{[3]int{in, out, 2 * p.chunks}, 2*p.chunks + p.gpus[rank].lengths[scratch]}
}

func (m memory) at(p place) int { return m.starts[p.buffer] + p.offset }

// idle reports whether s copies chunks onto themselves, as a file for both placements does in place.
func (m memory) idle(s *step) bool { return s.operation == opCopy && m.at(s.src) == m.at(s.dst) }
