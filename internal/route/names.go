package route

import (
	"strings"

	"github.com/ccl/ccl/hal"
)

var kindTitles = map[hal.Kind]string{
	hal.AllReduce: "AllReduce", hal.Reduce: "Reduce", hal.Broadcast: "Broadcast",
	hal.AllGather: "AllGather", hal.AllGatherV: "AllGatherV",
	hal.ReduceScatter: "ReduceScatter", hal.ReduceScatterV: "ReduceScatterV",
	hal.Gather: "Gather", hal.Scatter: "Scatter",
	hal.AllToAll: "AllToAll", hal.AllToAllV: "AllToAllV", hal.AllToAllVC: "AllToAllVC",
	hal.Send: "Send", hal.Recv: "Recv", hal.Barrier: "Barrier",
}

func title(k hal.Kind) string { return kindTitles[k] }

// titles writes a list as "A, B and C".
func titles(kinds []hal.Kind) string {
	var b strings.Builder
	for i, k := range kinds {
		switch {
		case i == 0:
		case i == len(kinds)-1:
			b.WriteString(" and ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(title(k))
	}
	return b.String()
}

func wireName(t hal.DType) string {
	if t.Size() == 1 {
		return "bytes"
	}
	return t.String()
}
