package msccl

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// Export names one of our schedules, and says how to write it.
type Export struct {
	Layout *schedule.Layout
	Choice schedule.Choice
	Kind   hal.Kind
	Root   int

	Dialect            Dialect
	OutOfPlace         bool  // MSCCL's dialect serves one placement, and RCCL's both
	MinBytes, MaxBytes int64 // both included; a MaxBytes of 0 is no limit
}

// What the vendors' parsers and kernels hold.
const (
	vendorCount    = 71   // chunks in a step
	vendorChannels = 32   // as many as every build has
	vendorPeers    = 32   // senders, and receivers, on one channel of a rank
	vendorElements = 4095 // that a rank reads: the algo, every gpu, and its own thread blocks and steps
	vendorOffsets  = math.MaxInt16
)

// vendorLimits gives the thread blocks of a rank, and the steps of one. MSCCL's parser takes 216 thread blocks,
// but keeps the one that a step waits for in an int8.
var vendorLimits = map[Dialect]struct{ blocks, steps int }{MSCCL: {128, 256}, RCCL: {64, 64}}

// XML returns the file, which has been proved, or says why the dialect cannot express the schedule.
// The file keeps the schedule's order of folding, needs no buffering, and never writes its input.
func (x Export) XML() ([]byte, error) {
	n := x.Layout.Size()
	switch {
	case !slices.Contains(schedule.Kinds(), x.Kind):
		return nil, fmt.Errorf("there is no schedule for %v, only for %v", x.Kind, schedule.Kinds())
	case x.Choice.Algo == schedule.Auto:
		return nil, fmt.Errorf("%v is a choice that each call makes, and a file holds one algorithm; name one", schedule.Auto)
	case n > maxRanks:
		return nil, fmt.Errorf("%w: a file has at most %d ranks", ErrLimit, maxRanks)
	}
	p := &program{
		name: "ccl-" + strings.ReplaceAll(x.Choice.String(), " ", "-"), dialect: x.Dialect, kind: x.Kind, gpus: make([]*gpu, n),
		inPlace: x.Dialect == RCCL || !x.OutOfPlace, outOfPlace: x.Dialect == RCCL || x.OutOfPlace,
		minBytes: x.MinBytes, maxBytes: cmp.Or(x.MaxBytes, math.MaxInt64),
	}
	var err error
	for p.channels = 1; p.channels <= vendorChannels; p.channels *= 2 { // more channels make more and shorter thread blocks
		var tooLong bool
		if tooLong, err = x.translate(p); !tooLong {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the dialect %s cannot express %v by %v on %d ranks: %w", x.Dialect, x.Kind, x.Choice, n, err)
	}
	data := p.encode()
	if _, err := Read(bytes.NewReader(data)); err != nil {
		return nil, fmt.Errorf("the file would not pass its check: %w", err)
	}
	return data, nil
}

// translate fills p.gpus. If they do not fit the dialect, it reports whether more channels may help.
func (x Export) translate(p *program) (retry bool, err error) {
	limits, total := vendorLimits[x.Dialect], 0
	for rank := range p.gpus {
		plan := x.Layout.Plan(x.Choice, x.Kind, rank, x.Root)
		if p.chunks = plan.Blocks; p.chunks > vendorOffsets {
			return false, fmt.Errorf("it has %d chunks, and the most is %d", p.chunks, vendorOffsets)
		}
		g := newTranslator(p, rank, x.Root).run(plan)
		steps, longest, peers := 0, 0, map[route]int{}
		for _, b := range g.blocks {
			steps, longest = steps+len(b.steps), max(longest, len(b.steps))
			if b.send >= 0 || b.recv >= 0 {
				peers[route{min(b.send, 0), min(b.recv, 0), b.channel}]++
			}
		}
		switch total += steps; {
		case len(g.blocks) > limits.blocks:
			return false, fmt.Errorf("rank %d needs %d thread blocks, and the most is %d", rank, len(g.blocks), limits.blocks)
		case 1+len(p.gpus)+len(g.blocks)+steps > vendorElements:
			return false, fmt.Errorf("rank %d would read more than %d elements", rank, vendorElements)
		case g.lengths[scratch] > vendorOffsets:
			return false, fmt.Errorf("rank %d needs %d scratch chunks, and the most is %d", rank, g.lengths[scratch], vendorOffsets)
		case total > maxSteps:
			return false, fmt.Errorf("%w: it has more than %d steps", ErrLimit, maxSteps)
		case longest > limits.steps:
			return true, fmt.Errorf("rank %d needs %d steps in a thread block, and the most is %d", rank, longest, limits.steps)
		}
		for _, count := range peers {
			if count > vendorPeers {
				return true, fmt.Errorf("rank %d has %d peers on a channel, and the most is %d", rank, count, vendorPeers)
			}
		}
	}
	return false, nil
}
