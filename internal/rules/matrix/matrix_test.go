package matrix

import (
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/configs"
	"github.com/ccl/ccl/hal"
)

func resolve(t *testing.T, target Target) *Profile {
	t.Helper()
	p, err := Resolve(target)
	require.NoError(t, err)
	return p
}

func TestEveryFileOfRulesLoadsAndIsUsed(t *testing.T) {
	var used []string
	for _, p := range Products() {
		_, err := loadRulebook(p.Rules)
		require.NoError(t, err)
		used = append(used, "rules/"+p.Rules+".yaml")
	}
	files, err := fs.Glob(configs.FS, "rules/*")
	require.NoError(t, err)
	assert.ElementsMatch(t, files, slices.Compact(used))
}

func TestSchemaIsStrict(t *testing.T) {
	const good = `
library: X
releases: ["1.0", "2.0"]
source: s
sources: {s: a manual}
sets: {small: [int8, small]}
accepts:
  - {since: "2.0", products: [nvidia], only: {types: [small]}, reason: why, source: s}
modes:
  - {name: A, source: s}
`
	read := func(text string) error {
		_, err := readRulebook(fstest.MapFS{"rules/nccl.yaml": {Data: []byte(text)}}, "nccl")
		return err
	}
	require.NoError(t, read(good))
	for _, c := range [][3]string{
		{"only:", "just:", "just"},
		{"types: [small]", "types: [fp17]", "fp17"},
		{"types: [small]", "max_bytes: 1", "only a mode's rules"},
		{"types: [small]", "max_ranks: -1", "negative"},
		{"reason: why, ", "", "one line"},
		{"why, source: s", "why", `source ""`},
		{`since: "2.0"`, `since: "1.5"`, "1.5"},
		{"[nvidia]", "[amd]", "amd"},
		{`["1.0", "2.0"]`, `["2.0", "1.0"]`, "out of order"},
		{"name: A", `name: A, since: "2.0"`, "default"},
		{"modes:", "---\nmodes:", "more than one document"},
	} {
		assert.ErrorContains(t, read(strings.Replace(good, c[0], c[1], 1)), c[2])
	}
}

func TestReleaseSpellings(t *testing.T) {
	for product, cases := range map[string]map[string]string{
		"atlas-a3": {
			"": "8.1", "8.1": "8.1", "8.1.RC1": "8.1", "8.3.rc2": "8.1", "8.5.0": "8.5", "8.5.0.alpha002": "8.5",
			"9.1.0-beta.1": "8.5", "CANN 9.2": "9.2", "8.10": "8.5", "10.0": "9.2", "8.0.RC3": "", "8": "", "8.x": "",
		},
		"nvidia": {
			"2.28.9": "2.28.3", "v2.28.9-1": "2.28.3", "2.28.2": "2.24.3", "2.28": "2.28.3", "2.27.5+cuda12.9": "2.24.3",
			"2.9.9": "", "22809": "", "2.99999999999999999999": "",
		},
		"amd": {"2.22.3": "2.20.5", "6.1.2": "2.17.1", "6.2": "2.20.5", "6.3": "2.20.5", "7.12": "2.27.7", "5.4": ""},
	} {
		for name, want := range cases {
			p, err := Resolve(Target{Product: product, Release: name})
			if want == "" {
				assert.ErrorIs(t, err, hal.ErrInvalid, name)
			} else if assert.NoError(t, err) {
				assert.Equal(t, want, p.Target.Release, name)
			}
		}
	}
}

func TestTargetIsCanonical(t *testing.T) {
	p := resolve(t, Target{Product: "Ascend 950DT", Mode: "ai_cpu", Scope: "Cluster"})
	assert.Equal(t, Target{
		Product: "ascend-950dt", Release: "9.2", Mode: "AICPU_TS", Scope: "cluster", Graph: "none", Workload: "inference", Ranks: 2,
	}, p.Target)
}

func TestMissingFunctionsNarrowTheRules(t *testing.T) {
	noGather := func(k hal.Kind, _ hal.DType, _ hal.ReduceOp) bool { return k != hal.Gather }
	call := Call{Kind: hal.Gather, DType: hal.Int8}
	for _, p := range []*Profile{resolve(t, Target{Product: "metax"}), Unlimited()} {
		assert.Equal(t, Native, p.Judge(call, nil).Verdict)
		a := p.Judge(call, noGather)
		assert.Equal(t, Composed, a.Verdict)
		assert.Contains(t, a.Reason, "loaded library has no gather")
		assert.Equal(t, Unsupported, p.Judge(call, func(hal.Kind, hal.DType, hal.ReduceOp) bool { return false }).Verdict)
	}
}

// Callers cache one verdict for each range between two steps.
func TestVerdictsChangeOnlyAtSizeSteps(t *testing.T) {
	changes := 0
	for _, target := range []Target{
		{Product: "atlas-a3", Release: "9.2", Mode: "AIV", Ranks: 6, Deterministic: true},
		{Product: "atlas-800t-a2", Release: "8.5", Mode: "AIV", Scope: "cluster"},
	} {
		p := resolve(t, target)
		starts := append([]int{0}, p.SizeSteps()...)
		ends := append(p.SizeSteps(), 1<<50)
		for _, call := range Calls() {
			at := func(bytes int) Verdict { call.Bytes = bytes; return p.judge(call, nil).Verdict }
			for i := range starts {
				require.Equal(t, at(starts[i]), at(ends[i]-1), "%v from %d", call, starts[i])
			}
			if at(0) != at(1<<50) {
				changes++
			}
		}
	}
	assert.Positive(t, changes)
}
