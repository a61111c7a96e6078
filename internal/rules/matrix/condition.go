package matrix

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
)

// A condition describes a set of calls and settings. A field that is left out admits everything,
// and an empty list nothing.
type condition struct {
	Calls           []string `yaml:"calls"`
	Types           []string `yaml:"types"`
	Ops             []string `yaml:"ops"`
	Scopes          []string `yaml:"scopes"`
	Graphs          []string `yaml:"graphs"`
	Workloads       []string `yaml:"workloads"`
	Deterministic   *bool    `yaml:"deterministic"`
	InPlace         *bool    `yaml:"in_place"`
	MinRanks        int      `yaml:"min_ranks"`
	MaxRanks        int      `yaml:"max_ranks"`
	MaxBytes        int      `yaml:"max_bytes"`
	MaxBytesPerRank int      `yaml:"max_bytes_per_rank"`
}

// admits reports whether the call meets c. A limit on types or reductions does not bind a call that has none.
func (c *condition) admits(t *Target, call Call) bool {
	limit := c.byteLimit(t.Ranks)
	return among(c.Calls, call.Kind.String()) &&
		(call.DType == 0 || among(c.Types, call.DType.String())) &&
		(call.Op == 0 || among(c.Ops, call.Op.String())) &&
		among(c.Scopes, t.Scope) && among(c.Graphs, t.Graph) && among(c.Workloads, t.Workload) &&
		(c.Deterministic == nil || *c.Deterministic == t.Deterministic) &&
		(c.InPlace == nil || *c.InPlace == call.InPlace) &&
		t.Ranks >= c.MinRanks && (c.MaxRanks == 0 || t.Ranks <= c.MaxRanks) &&
		(limit == 0 || call.Bytes <= limit)
}

// selects is admits, except that naming types or reductions leaves out the calls that have none.
func (c *condition) selects(t *Target, call Call) bool {
	return (c.Types == nil || call.DType != 0) && (c.Ops == nil || call.Op != 0) && c.admits(t, call)
}

// byteLimit returns the largest call that c admits, or 0 if there is no limit.
func (c *condition) byteLimit(ranks int) int {
	if shared := c.MaxBytesPerRank * ranks; shared != 0 && (c.MaxBytes == 0 || shared < c.MaxBytes) {
		return shared
	}
	return c.MaxBytes
}

// perCall reports whether c looks at more of a call than its kind, type and reduction.
func (c *condition) perCall() bool { return c.InPlace != nil || c.byteLimit(1) != 0 }

func among(list []string, name string) bool { return list == nil || slices.Contains(list, name) }

// prepare replaces the names of sets by their members, and checks every name.
func (c *condition) prepare(sets map[string][]string) error {
	if min(c.MinRanks, c.MaxRanks, c.MaxBytes, c.MaxBytesPerRank) < 0 {
		return errors.New("a limit is negative")
	}
	return errors.Join(
		expand(&c.Calls, Names(hal.Kinds()), sets),
		expand(&c.Types, Names(hal.DTypes()), sets),
		expand(&c.Ops, Names(hal.ReduceOps()), sets),
		expand(&c.Scopes, Scopes(), nil),
		expand(&c.Graphs, Graphs(), nil),
		expand(&c.Workloads, Workloads(), nil),
	)
}

func expand(list *[]string, valid []string, sets map[string][]string) error {
	if *list == nil {
		return nil
	}
	members, pending := []string{}, slices.Clone(*list)
	for i := 0; i < len(pending); i++ {
		name := pending[i]
		switch {
		case slices.Contains(pending[:i], name):
		case slices.Contains(valid, name):
			members = append(members, name)
		case sets[name] != nil:
			pending = append(pending, sets[name]...)
		default:
			return fmt.Errorf("%q is neither a set nor one of %v", name, valid)
		}
	}
	*list = members
	return nil
}

// Names returns the name of each value.
func Names[T fmt.Stringer](values []T) []string {
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = v.String()
	}
	return names
}
