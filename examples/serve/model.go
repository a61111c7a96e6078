package main

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/serve"
)

const text = "Every rank holds a slice of the model. A request joins between two steps, and leaves when its reply is " +
	"complete or its client hangs up. One all-reduce adds the scores of all slices, so all ranks pick the same letter. "

const vocabulary = 256

// model is a recurrent network that continues a text. It has a hidden unit for each place in the text, which counts how
// many of the latest bytes match those before that place, and votes for the byte there. The units are divided among
// the ranks, as in a tensor-parallel layer.
type model struct {
	comm   *ccl.Comm
	scores []float32 // by request and byte
}

// state is a request's cache on one rank.
type state struct {
	history []byte // the latest bytes
	left    int    // to generate
}

const memory = 8 // bytes of history

// encode makes the data of a request.
func encode(prompt string, length uint16) []byte {
	return append(binary.LittleEndian.AppendUint16(nil, length), prompt...)
}

// step gives each active request its next byte. The garbage collector frees the caches of those that have ended.
func (m *model) step(ctx context.Context, active, _ []*serve.Request) error {
	m.scores = append(m.scores[:0], make([]float32, len(active)*vocabulary)...)
	states := make([]*state, len(active))
	for i, r := range active {
		if states[i], _ = r.State.(*state); states[i] == nil {
			states[i] = &state{history: r.Data[2:], left: int(binary.LittleEndian.Uint16(r.Data))}
			r.State = states[i]
		}
		m.vote(m.scores[i*vocabulary:], states[i].history)
	}
	if err := m.comm.AllReduce(ctx, ccl.Slice(m.scores), ccl.Slice(m.scores), ccl.Sum); err != nil {
		return err
	}
	for i, s := range states {
		scores := m.scores[i*vocabulary:][:vocabulary]
		next := byte(slices.Index(scores, slices.Max(scores)))
		s.history = append(s.history[max(0, len(s.history)-memory):], next)
		active[i].Reply([]byte{next})
		if s.left--; s.left == 0 {
			active[i].Finish(nil)
		}
	}
	return nil
}

// vote adds the outputs of this rank's units to scores.
func (m *model) vote(scores []float32, history []byte) {
	for unit := m.comm.Rank(); unit < len(text); unit += m.comm.Size() {
		matched := 0
		for matched < min(memory, len(history)) && history[len(history)-1-matched] == text[(unit+len(text)-1-matched)%len(text)] {
			matched++
		}
		scores[text[unit]] += float32(int(1) << (2 * matched))
	}
}
