package ddpgomlx

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/gomlx/compute"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
)

// Rank 0 draws random numbers as one process would. Before the first step and after each update, the others derive
// their state from rank 0's. So ranks differ however they were seeded, and rank 0's checkpoint restores them all.

func isRandom(v *model.Variable) bool {
	return strings.HasPrefix(v.Path(), model.RootScopePath+model.RNGStateVariablePrefix)
}

func digest(data []byte) int64 {
	sum := sha256.Sum256(data)
	return int64(binary.LittleEndian.Uint64(sum[:]))
}

// seed condenses this rank's random state.
func (o *Optimizer) seed() int64 {
	if o.random == nil {
		return 0
	}
	return digest(fmt.Append(nil, o.random.MustValue().Value()))
}

// reseed is given rank 0's seed. The position counts too, in case rank 0 draws nothing.
func (o *Optimizer) reseed(backend compute.Backend, seed int64) error {
	if o.random == nil || o.comm.Rank() == 0 {
		return nil
	}
	seed = digest(fmt.Append(nil, seed, o.position(), o.comm.Rank()))
	state, err := graph.RNGStateFromSeedForBackend(backend, o.store.RNGAlgorithm(), seed)
	if err != nil {
		return err
	}
	return o.random.SetValue(state)
}
