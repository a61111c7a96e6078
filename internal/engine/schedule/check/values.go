package check

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

// A value names a fold tree; equal trees have equal names.
type value int32

// content is what a block holds: a fold tree of the ranks' inputs for the block origin.
type content struct {
	value
	origin int32
}

const undefined value = 0

func input(rank int) value { return value(rank + 1) }

// values holds every tree made so far.
type values struct {
	words  int      // in one set of ranks
	sets   []uint64 // by value: the ranks that have contributed
	counts []int32
	keys   []string // by value: its operands, encoded
	byKey  map[string]value
	key    []byte
}

func newValues(ranks int) *values {
	v := &values{words: (ranks + 63) / 64, byKey: map[string]value{}}
	v.sets = make([]uint64, (ranks+1)*v.words)
	v.counts, v.keys = make([]int32, ranks+1), make([]string, ranks+1)
	for rank := range ranks {
		v.set(input(rank))[rank/64] = 1 << (rank % 64)
		v.counts[input(rank)] = 1
	}
	return v
}

func (v *values) set(x value) []uint64         { return v.sets[int(x)*v.words:][:v.words] }
func (v *values) count(x value) int            { return int(v.counts[x]) }
func (v *values) holds(x value, rank int) bool { return v.set(x)[rank/64]>>(rank%64)&1 != 0 }

func (v *values) operands(x value) []value {
	var all []value
	for key := []byte(v.keys[x]); len(key) > 0; key = key[4:] {
		all = append(all, value(binary.LittleEndian.Uint32(key)))
	}
	return all
}

// fold returns the value of one pass over operands, in their order. The first two may be swapped, since every
// reduction of package kernel gives the same bits either way.
func (v *values) fold(operands []value) (value, error) {
	if operands[0] > operands[1] {
		operands[0], operands[1] = operands[1], operands[0]
	}
	v.key = v.key[:0]
	for _, x := range operands {
		v.key = binary.LittleEndian.AppendUint32(v.key, uint32(x))
	}
	if known, ok := v.byKey[string(v.key)]; ok {
		return known, nil
	}
	result := value(len(v.counts))
	v.sets = append(v.sets, make([]uint64, v.words)...)
	union, count := v.set(result), int32(0)
	for _, x := range operands {
		for i, word := range v.set(x) {
			if both := union[i] & word; both != 0 {
				return undefined, fmt.Errorf("%w: that of rank %d", ErrTwice, 64*i+bits.TrailingZeros64(both))
			}
			union[i] |= word
		}
		count += v.counts[x]
	}
	key := string(v.key)
	v.counts, v.keys, v.byKey[key] = append(v.counts, count), append(v.keys, key), result
	return result, nil
}
