// Command gen rewrites the table of modelled times in the page that it is given.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/model"
)

const (
	begin = "<!-- begin: go generate ./internal/engine/schedule/model -->\n"
	end   = "<!-- end -->\n"

	ranksPerHost = 8
)

var (
	rankCounts = []int{16, 64, 200, 1024, 4096, 16384}
	sizes      = []struct {
		name  string
		bytes int
	}{{"16 KiB", 16 << 10}, {"1 MiB", 1 << 20}, {"64 MiB", 64 << 20}}
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gen PAGE")
	}
	if err := rewrite(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func rewrite(path string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+table(rankCounts)+end+after), 0o644)
}

func table(rankCounts []int) string {
	var b strings.Builder
	n := model.Assumed()
	fmt.Fprintf(&b, "**Modelled, not measured:** AllReduce of float32 in milliseconds, with %d ranks on each host.\n", ranksPerHost)
	fmt.Fprintf(&b, "Between hosts: %.4g Gbit/s, %.4g µs per step and %.4g µs per message.\n", n.Bandwidth*8/1e9, n.Latency*1e6, n.Overhead*1e6)
	fmt.Fprintf(&b, "Within a host: %.4g GB/s per rank and %.4g µs per step. Slabs are %d MiB.\n\n",
		n.LocalBandwidth/1e9, n.LocalLatency*1e6, schedule.SlabBytes>>20)

	b.WriteString("| Ranks | Vector |")
	wants := append(schedule.Algos(), schedule.Auto)
	for _, a := range wants {
		fmt.Fprintf(&b, " `%v` |", a)
	}
	b.WriteString(" `auto` picks |\n|" + strings.Repeat("--:|", 2+len(wants)) + "---|\n")
	for _, ranks := range rankCounts {
		hosts := make([]int, ranks)
		for rank := range hosts {
			hosts[rank] = rank / ranksPerHost
		}
		l := schedule.NewLayout(hosts)
		for _, size := range sizes {
			fmt.Fprintf(&b, "| %d | %s |", ranks, size.name)
			var c schedule.Choice
			for _, a := range wants {
				c = l.Choose(a, hal.AllReduce, 1, size.bytes)
				fmt.Fprintf(&b, " %s |", milliseconds(n.Time(l, c, hal.AllReduce, hal.Float32, size.bytes)))
			}
			fmt.Fprintf(&b, " %v |\n", c)
		}
	}
	return b.String()
}

// milliseconds keeps two digits, which is as much as a model deserves.
func milliseconds(d time.Duration) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(d.Seconds()*1e3, 'e', 1, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
