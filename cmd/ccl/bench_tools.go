package main

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/tool/perf"
)

// A benchTool is the benchmark whose command line bench was given. It decides the defaults, and what some letters mean.
type benchTool int

const (
	ownBench benchTool = iota
	ncclTests
	hcclTest
)

// parseProgram reads a collective's name, or that of a program such as ./build/all_reduce_perf or bin/scatter_test.
func parseProgram(name string) (tool benchTool, kind hal.Kind, err error) {
	program := strings.TrimSuffix(filepath.Base(name), "_mpi")
	if base, is := strings.CutSuffix(program, "_perf"); is {
		tool, name = ncclTests, base
	} else if base, is := strings.CutSuffix(program, "_test"); is {
		tool, name = hcclTest, base
	}
	if name == "hypercube" {
		return tool, 0, errors.New("hypercube is an all-gather made of messages, which ccl does not time; use all_gather_perf or sendrecv_perf")
	}
	if strings.EqualFold(name, perf.Name(hal.Send)) {
		return tool, hal.Send, nil
	}
	if kind, err = hal.ParseKind(name); kind == hal.Recv {
		kind = hal.Send
	}
	return tool, kind, err
}

// hcclLetters lists hccl_test's flags whose letters are other flags' in nccl-tests, and those others.
var hcclLetters = map[string]string{
	"npus": "parallel_init", "onlydevicetime": "nthreads", "accelerator": "average",
	"zero_copy": "blocking", "symmetric_memory": "agg_iters",
}

// idleFlags are the tools' flags that bench takes only at the values that change nothing for it.
var idleFlags = []struct {
	name, letter string
	idle         []string
	why          string // with what to use instead
}{
	{"parallel_init", "p", []string{"0", "1"}, "nccl-tests takes 0 or 1. For hccl_test's -p, name its program, such as all_reduce_test"},
	{"stream_null", "y", []string{"0", "1"}, "nccl-tests takes 0 or 1; bench always uses the default stream"},
	{"cudagraph", "G", []string{"0"}, "ccl's calls cannot be captured in a graph. Use -G 0 on both sides, and -m to share a launch among calls"},
	{"local_register", "R", []string{"0"}, "bench does not register its buffers. Use -R 0 on both sides"},
	{"device_implementation", "D", []string{"0"}, "those kernels are nccl-tests' own, and ccl calls the library's. Use -D 0 on both sides"},
	{"device_cta_count", "V", []string{"16"}, "it applies only to the kernels of -D. Set NCCL_MAX_CTAS for the library's"},
	{"cta_policy", "x", []string{"-1"}, "bench does not configure the library. Set NCCL_CTA_POLICY instead"},
	{"unalign", "u", []string{"0"}, "bench times aligned buffers only. Use -u 0; ccl verify checks unaligned ones"},
	{"memory", "M", []string{"0"}, "bench does not measure the device's memory. Use -M 0, and the vendor's monitor"},
	{"per_iter_timing", "I", []string{"0"}, "bench does not time single iterations. Use -I 0, and -n 1 -N 20 for a row for each"},
	{"per_iter_skip", "K", []string{"0"}, "it applies only to -I. Use -w for calls that are not timed"},
	{"output_file", "J", nil, "bench does not write that JSON. Use --json and redirect the output, which has one object for each result"},
	{"onlydevicetime", "", []string{"0"}, "bench times on the host. Use -t 0 on both sides"},
	{"accelerator", "", []string{"default"}, "bench does not choose the engine. Set HCCL_OP_EXPANSION_MODE instead; ccl caps shows the modes"},
	{"zero_copy", "", []string{"0"}, "ccl does not use HCCL's zero copy. Use -z 0 on both sides"},
	{"symmetric_memory", "", []string{"0"}, "ccl does not use HCCL's symmetric memory. Use -m 0 on both sides"},
	{"nslb", "s", []string{"0"}, "ccl does not set up HCCL's network load balancing. Leave -s out on both sides"},
}

func addIdleFlags(flags *pflag.FlagSet) {
	for _, f := range idleFlags {
		flags.StringP(f.name, f.letter, "", "")
		flags.Lookup(f.name).Hidden = true
	}
}

// toolFlags reads the flags as one tool means them. It changes none, because ranks are started with the same.
type toolFlags struct {
	tool benchTool
	set  *pflag.FlagSet
	err  error // the first that number met
}

// given returns the text of a flag if it was given, and its name for a message.
func (t *toolFlags) given(name string) (text, label string, ok bool) {
	f := t.set.Lookup(name)
	letter := f.Shorthand
	for hccl, nccl := range hcclLetters {
		switch {
		case t.tool != hcclTest:
		case name == nccl:
			return "", "", false
		case name == hccl:
			if letter = t.set.Lookup(nccl).Shorthand; !f.Changed {
				f = t.set.Lookup(nccl)
			}
		}
	}
	if label = "--" + name; letter != "" {
		label = "-" + letter + " (" + label + ")"
	}
	return f.Value.String(), label, f.Changed
}

// number returns a flag that must be from least to most, or otherwise if it was not given.
func (t *toolFlags) number(name string, least, most, otherwise int) int {
	text, label, ok := t.given(name)
	if !ok {
		return otherwise
	}
	n, err := strconv.ParseInt(text, 0, 0)
	if err == nil && int(n) >= least && int(n) <= most {
		return int(n)
	}
	if t.err == nil {
		t.err = fmt.Errorf("%s is %q, but must be %d to %d", label, text, least, most)
	}
	return otherwise
}

// checkIdle refuses the first of idleFlags that would change something.
func (t *toolFlags) checkIdle() error {
	for _, f := range idleFlags {
		if text, label, ok := t.given(f.name); ok && !slices.Contains(f.idle, text) {
			return fmt.Errorf("%s cannot be %q: %s", label, text, f.why)
		}
	}
	return nil
}

// rootFlag is a rank, or "all".
type rootFlag int

func (r *rootFlag) Set(text string) error {
	if text == "all" {
		*r = perf.AllRoots
		return nil
	}
	n, err := strconv.ParseInt(text, 0, 0)
	if *r = rootFlag(n); err != nil {
		return errors.New("give a rank, or all")
	}
	return nil
}

func (r *rootFlag) String() string { return strconv.Itoa(int(*r)) }
func (r *rootFlag) Type() string   { return "int" }

// factorFlag is a whole number, which hccl_test's lines may write as 2.0.
type factorFlag int

func (f *factorFlag) Set(text string) error {
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || x != math.Trunc(x) || x < 0 {
		return errors.New("give a whole factor, or use -i for closer sizes")
	}
	*f = factorFlag(min(x, perf.MaxSize))
	return nil
}

func (f *factorFlag) String() string { return strconv.Itoa(int(*f)) }
func (f *factorFlag) Type() string   { return "int" }
