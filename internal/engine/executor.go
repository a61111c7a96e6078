package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/kernel"
)

// maxPlans limits the plans that are kept, which differ by root.
const maxPlans = 256

// maxWork limits a slab together with its scratch blocks, in bytes.
const maxWork = 4 * schedule.SlabBytes

type planKey struct {
	choice schedule.Choice
	kind   hal.Kind
	root   int
}

// vector is the slab that a plan is working on.
type vector struct {
	wire   call.Partial // how it travels
	blocks []block
	folded []int // the blocks that have contributions in this round
	inputs [][]byte

	work, incoming []byte // scratch memory
}

type block struct {
	value  []byte // what the rank holds now
	home   []byte // where a new value goes
	result []byte // the part of the destination that it ends in, if any
	size   int    // bytes of the call's type

	contributions []contribution
	final         bool
}

type contribution struct {
	rank int
	data []byte
}

func (e *Engine) plan(op *hal.Op, kind hal.Kind, widening int) (*schedule.Plan, schedule.Choice) {
	nw := &e.network
	if nw.layout == nil {
		nw.layout = schedule.NewLayout(e.hosts())
	}
	bytes := op.Count * op.DType.Size()
	if op.Kind == hal.AllGather || op.Kind == hal.ReduceScatter {
		bytes *= e.size
	}
	key := planKey{nw.layout.Choose(e.cfg.Algo, kind, widening, bytes), kind, op.Peer}
	plan := nw.plans[key]
	if plan == nil {
		if nw.plans == nil || len(nw.plans) >= maxPlans {
			nw.plans = map[planKey]*schedule.Plan{}
		}
		plan = new(nw.layout.Plan(key.choice, kind, e.rank, op.Peer))
		nw.plans[key] = plan
		e.cfg.Logger.Debug("ccl: algorithm chosen", "rank", e.rank, "collective", kind.String(), "bytes", bytes,
			"algo", key.choice.String())
	}
	return plan, key.choice
}

// runSchedule does op, which e.parts describes, by a plan for kind.
func (e *Engine) runSchedule(ctx context.Context, op *hal.Op, kind hal.Kind) error {
	wire := call.PartialOf(op.DType, op.Reduce)
	plan, choice := e.plan(op, kind, wire.Widening)
	if choice == (schedule.Choice{Algo: schedule.Ordered}) { // it folds all inputs at once
		wire.Type, wire.Lanes, wire.Widening = op.DType, 1, 1
	}
	return e.runPlan(ctx, op, kind, plan, wire)
}

// runPlan runs the plan once per slab of the vector, which bounds the scratch memory.
func (e *Engine) runPlan(ctx context.Context, op *hal.Op, kind hal.Kind, plan *schedule.Plan, wire call.Partial) error {
	v, blocks := &e.network.vector, plan.Blocks+plan.Scratch
	v.wire, v.blocks = wire, slices.Grow(v.blocks[:0], blocks)[:blocks]
	defer v.forget()

	width := op.DType.Size()
	slab := max(1, min(schedule.SlabBytes/plan.Blocks, maxWork/blocks)/wire.Size()) * width
	length := e.parts.longest // of what is cut into slabs
	byRank := kind == hal.AllGather || kind == hal.ReduceScatter
	switch {
	case plan.Even:
		length = op.Count * width * schedule.Parts(kind, e.size) / plan.Blocks
	case !byRank:
		slab *= plan.Blocks
	}
	for from := 0; from < length; from += slab {
		switch {
		case plan.Even:
			v.cutEachBlock(op, e.rank, plan.Blocks, length, from, min(slab, length-from))
		case byRank:
			e.cutByRank(kind, from, slab)
		default:
			v.cutEvenly(window(op.Dst.Bytes(), from, slab), window(op.Src.Bytes(), from, slab), width)
		}
		v.prepare(op.DType)
		for _, round := range plan.Rounds {
			if round[0].Action.Local() {
				v.runLocal(round, op.Reduce, e.size)
			} else if err := e.runRound(ctx, op, round); err != nil {
				return err
			}
		}
		v.finish(op, e.size)
	}
	return nil
}

// cutEachBlock takes the same piece of each of the vector's blocks, which are length bytes long.
func (v *vector) cutEachBlock(op *hal.Op, rank, blocks, length, from, size int) {
	piece := func(m hal.Mem, block int) []byte {
		at := block*length + from
		if m.Size < blocks*length { // it is the rank's own part, or empty
			at -= rank * m.Size
		}
		if at < 0 || block >= blocks {
			return nil
		}
		return window(m.Bytes(), at, size)
	}
	for i := range v.blocks {
		b := &v.blocks[i]
		b.value, b.result, b.size = piece(op.Src, i), piece(op.Dst, i), size
	}
}

// cutByRank makes block r a piece of rank r's part.
func (e *Engine) cutByRank(kind hal.Kind, from, size int) {
	p, blocks := &e.parts, e.network.vector.blocks
	for r := range blocks {
		if b := &blocks[r]; kind == hal.AllGather {
			b.result = window(p.recvs[r], from, size)
			b.value = b.result
		} else {
			b.value, b.result = window(p.sends[r], from, size), nil
		}
	}
	blocks[e.rank].value = window(p.sends[e.rank], from, size)
	blocks[e.rank].result = window(p.recvs[e.rank], from, size)
	for r := range blocks {
		blocks[r].size = len(blocks[r].value)
	}
}

func (v *vector) cutEvenly(dst, src []byte, width int) {
	size := (len(src)/width + len(v.blocks) - 1) / len(v.blocks) * width
	for i := range v.blocks {
		b := &v.blocks[i]
		b.value, b.result = window(src, i*size, size), window(dst, i*size, size)
		b.size = len(b.value)
	}
}

// prepare gives each block its home: the destination where it can, and otherwise scratch memory.
func (v *vector) prepare(t hal.DType) {
	scale, need := v.wire.Widening, 0
	for i := range v.blocks {
		if b := &v.blocks[i]; scale > 1 || b.result == nil {
			need += b.size * scale
		}
	}
	work := grow(&v.work, need)
	for i := range v.blocks {
		b := &v.blocks[i]
		if b.home = b.result; scale > 1 || b.result == nil {
			b.home, work = work[:b.size*scale], work[b.size*scale:]
		}
		if scale > 1 && len(b.value) > 0 {
			kernel.ToPartial(t, b.home, b.value)
			b.value = b.home
		}
	}
}

func (v *vector) finish(op *hal.Op, ranks int) {
	for i := range v.blocks {
		switch b := &v.blocks[i]; {
		case len(b.result) == 0:
		case v.wire.Widening > 1:
			kernel.FromPartial(op.DType, op.Reduce, b.result, b.value, ranks)
		default:
			move(b.result, b.value, false)
		}
	}
}

// forget drops the references to the caller's memory.
func (v *vector) forget() {
	for i := range v.blocks {
		b := &v.blocks[i]
		clear(b.contributions[:cap(b.contributions)])
		*b = block{contributions: b.contributions[:0]}
	}
	clear(v.inputs[:cap(v.inputs)])
}

func (e *Engine) runRound(ctx context.Context, op *hal.Op, round []schedule.Step) error {
	v := &e.network.vector
	need := 0
	for _, step := range round {
		for i := step.From; i < step.To && step.Action == schedule.Reduce; i++ {
			need += len(v.blocks[i].home)
		}
	}
	incoming := grow(&v.incoming, need)
	v.folded = v.folded[:0]

	for _, step := range round {
		for i := step.From; i < step.To; i++ {
			b := &v.blocks[i]
			if len(b.home) == 0 {
				continue
			}
			switch l := e.link(step.Peer); step.Action {
			case schedule.Send:
				l.out.push(b.value)
			case schedule.Recv:
				l.in.push(b.home)
				b.value = b.home
			case schedule.Reduce:
				if len(b.contributions) == 0 {
					v.folded = append(v.folded, i)
					b.contributions = append(b.contributions, contribution{e.rank, b.value})
				}
				b.contributions, b.final = append(b.contributions, contribution{step.Peer, incoming[:len(b.home)]}), step.Final
				l.in.push(incoming[:len(b.home)])
				incoming = incoming[len(b.home):]
			}
		}
	}
	if err := e.progress(ctx, nil); err != nil {
		return err
	}
	for _, i := range v.folded {
		v.fold(&v.blocks[i], op.Reduce, e.size)
	}
	return nil
}

// fold combines a block's contributions in rank order.
func (v *vector) fold(b *block, op hal.ReduceOp, ranks int) {
	slices.SortFunc(b.contributions, func(a, b contribution) int { return cmp.Compare(a.rank, b.rank) })
	v.inputs = v.inputs[:0]
	for _, c := range b.contributions {
		v.inputs = append(v.inputs, c.data)
	}
	v.foldInputs(b, op, b.final, ranks)
	b.contributions = b.contributions[:0]
}

func (v *vector) foldInputs(b *block, op hal.ReduceOp, final bool, ranks int) {
	if !final || v.wire.Widening > 1 {
		op = v.wire.Op
	}
	kernel.Reduce(v.wire.Type, op, b.home, v.inputs, ranks)
	b.value = b.home
}

// runLocal runs a round of local steps.
func (v *vector) runLocal(round []schedule.Step, op hal.ReduceOp, ranks int) {
	for _, step := range round {
		b, left := &v.blocks[step.From], v.blocks[step.Left].value
		if step.Action == schedule.Copy {
			move(b.home, left, false)
			b.value = b.home
			continue
		}
		v.inputs = append(v.inputs[:0], left, v.blocks[step.Right].value)
		v.foldInputs(b, op, step.Final, ranks)
	}
}
