package call

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ccl/ccl/hal"
)

// SplitMark or ForkMark as the Peer of a Barrier makes it the opening of that call, which pairs only with its like.
const (
	SplitMark = -1
	ForkMark  = -2
)

// AwaitMark as the Peer of a Barrier makes it an Await for root. Applied to that Peer, it returns root.
func AwaitMark(root int) int { return ForkMark - 1 - root }

var methodNames = [...]string{
	hal.AllReduce: "AllReduce", hal.Reduce: "Reduce", hal.Broadcast: "Broadcast",
	hal.AllGather: "AllGather", hal.AllGatherV: "AllGatherV",
	hal.ReduceScatter: "ReduceScatter", hal.ReduceScatterV: "ReduceScatterV",
	hal.Gather: "Gather", hal.Scatter: "Scatter",
	hal.AllToAll: "AllToAll", hal.AllToAllV: "AllToAllV", hal.AllToAllVC: "AllToAllVC",
	hal.Send: "Send", hal.Recv: "Recv", hal.Barrier: "Barrier",
}

// Name returns the name of the method for k.
func Name(k hal.Kind) string {
	if k == 0 || int(k) >= len(methodNames) {
		return k.String()
	}
	return methodNames[k]
}

// Describe words an operation, as in "Reduce(1024 float32, sum, root 0)".
func Describe(op *hal.Op) string {
	if op.Kind == hal.Barrier {
		switch {
		case op.Peer == SplitMark:
			return "Split"
		case op.Peer == ForkMark:
			return "Fork"
		case op.Peer < 0:
			return fmt.Sprintf("Await(root %d)", AwaitMark(op.Peer))
		}
		return "Barrier"
	}
	elements := "elements"
	if op.DType != 0 {
		elements = op.DType.String()
	}
	args := []string{fmt.Sprint(op.Count, " ", elements)}
	switch {
	case op.Kind == hal.AllToAllV && op.SrcCounts == nil:
		args[0] = elements
	case op.Kind == hal.AllToAllV:
		args = []string{elements, "dstCounts " + list(op.DstCounts), "srcCounts " + list(op.SrcCounts)}
	case op.Matrix != nil:
		args = append(args, "counts "+list(op.Matrix))
	case op.DstCounts != nil:
		args = append(args, "counts "+list(op.DstCounts))
	case op.SrcCounts != nil:
		args = append(args, "counts "+list(op.SrcCounts))
	}
	if op.Kind.Reduces() {
		args = append(args, op.Reduce.String())
	}
	switch {
	case op.Kind.Rooted():
		args = append(args, fmt.Sprint("root ", op.Peer))
	case op.Kind == hal.Send:
		args = append(args, fmt.Sprint("to rank ", op.Peer))
	case op.Kind == hal.Recv:
		args = append(args, fmt.Sprint("from rank ", op.Peer))
	}
	return Name(op.Kind) + "(" + strings.Join(args, ", ") + ")"
}

// DescribeAll words a batch by its first few operations.
func DescribeAll(ops []hal.Op) string {
	const shown = 3
	var words []string
	for i := range min(len(ops), shown) {
		words = append(words, Describe(&ops[i]))
	}
	if len(ops) > shown {
		words = append(words, fmt.Sprint(len(ops)-shown, " more"))
	}
	if len(ops) == 1 {
		return words[0]
	}
	return "a batch of [" + strings.Join(words, ", ") + "]"
}

func list(numbers []int) string {
	const shown = 16
	if len(numbers) <= shown {
		return fmt.Sprint(numbers)
	}
	return fmt.Sprintf("%s and %d more]", strings.TrimSuffix(fmt.Sprint(numbers[:shown]), "]"), len(numbers)-shown)
}

// Ranks words a list of ranks, as in "rank 2" or "ranks [2 5 8-15]".
func Ranks(ranks []int) string {
	const shown, shortestRange = 32, 5
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	var words []string
	for len(ranks) > 0 && len(words) < shown {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		if n < shortestRange {
			words, ranks = append(words, fmt.Sprint(ranks[0])), ranks[1:]
		} else {
			words, ranks = append(words, fmt.Sprint(ranks[0], "-", ranks[n-1])), ranks[n:]
		}
	}
	if len(ranks) > 0 {
		words = append(words, fmt.Sprint("and ", len(ranks), " more"))
	}
	return "ranks " + fmt.Sprint(words)
}

// Printable quotes text that could steer a terminal, and returns any other as it is.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}
