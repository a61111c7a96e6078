// Package caps says what a product's collective library makes of a call, before any job runs.
// It needs no hardware and no communicator.
//
// The answers come from the vendors' documents, headers and sources, not from runs on their hardware.
package caps

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Verdict says how a product carries out a call. It is a string type, whose values are the constants' names in
// lower case, and has a String method.
type Verdict = matrix.Verdict

// The verdicts, from best to worst.
const (
	// Native means that the vendor has this call, and no known rule takes it out of the chosen mode.
	Native Verdict = matrix.Native
	// Composed means that ccl builds the call from the vendor's other calls.
	Composed Verdict = matrix.Composed
	// Fallback means that the vendor runs the call, but outside the chosen mode. The strict policy refuses it.
	Fallback Verdict = matrix.Fallback
	// Unsupported means that the vendor cannot compute the call. Only the portable policy runs it, on the host.
	Unsupported Verdict = matrix.Unsupported
)

// Query is one call on one product. Names may be in any letter case, and zero values take the defaults.
type Query struct {
	Product  string // such as "nvidia" or "atlas-a2"; required
	Release  string // the library's version, such as "2.28.9" or "8.1.RC1"; by default the oldest that has the product
	Mode     string // HCCL's expansion mode, such as "AIV"; by default the product's own
	Scope    string // "server" (default), "supernode" or "cluster"
	Graph    string // "none" (default), "dynamic" or "static"
	Workload string // "inference" (default) or "training"

	Deterministic bool // HCCL's deterministic computing is on
	InPlace       bool // the call writes to the buffer that it reads
	Bytes         int  // the whole vector, which for the gathers and scatters is the larger buffer; small by default
	Ranks         int  // 2 by default

	Collective hal.Kind     // required
	DType      hal.DType    // required, except for Barrier, which ignores it
	Op         hal.ReduceOp // required for the collectives that reduce; the others ignore it
}

// Answer is a verdict and its grounds. The texts are for people, and their wording may change.
type Answer struct {
	Verdict Verdict
	Reason  string // the rule that decided
	Source  string // where the vendor states it
	Instead string // after Fallback or Unsupported, the nearest call or setting that does better, if there is one
}

// Check gives the verdict that a communicator on that product would follow. An unlisted release takes the rules of
// the nearest older one. An error wraps hal.ErrInvalid and lists the valid names. Check is safe for concurrent use.
func Check(q Query) (Answer, error) {
	profile, err := matrix.Resolve(matrix.Target{
		Product: q.Product, Release: q.Release, Mode: q.Mode, Scope: q.Scope, Graph: q.Graph, Workload: q.Workload,
		Deterministic: q.Deterministic, Ranks: q.Ranks,
	})
	if err != nil {
		return Answer{}, err
	}
	call := matrix.Call{Kind: q.Collective, DType: q.DType, Op: q.Op, Bytes: q.Bytes, InPlace: q.InPlace}
	if err := call.Validate(); err != nil {
		return Answer{}, err
	}
	return Answer(profile.Judge(call, nil)), nil
}
