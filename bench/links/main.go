// Command links measures how near ccl comes to the limit of shaped links, between network namespaces that it makes.
// It needs Linux, root and iproute2.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// payload is the share of an Ethernet frame that is data, with TCP's timestamps.
const payload = 1448.0 / 1514

type settings struct {
	mbit, mib, calls int
	only             string
}

func main() {
	var s settings
	flag.IntVar(&s.mbit, "mbit", 400, "the rate of each link, in each direction")
	flag.IntVar(&s.mib, "mib", 16, "the size of the larger buffer")
	flag.IntVar(&s.calls, "calls", 5, "how many timed calls to take the median of")
	flag.StringVar(&s.only, "only", "", "time only the calls whose name has this `text`")
	isRank := flag.Bool("rank", false, "used by this program to start its own ranks")
	flag.Parse()
	if s.mbit < 1 || s.mib < 1 || s.calls < 1 || len(s.chosen()) == 0 {
		fmt.Fprintln(os.Stderr, "links: the flags leave nothing to run")
		os.Exit(2)
	}

	run := s.report
	if *isRank {
		run = s.rank
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "links:", err)
		os.Exit(1)
	}
}

func (s settings) chosen() []call {
	return slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return !strings.Contains(c.name, s.only) })
}

func (s settings) report(ctx context.Context) (err error) {
	n, err := newNetwork(ctx, s.mbit)
	defer n.remove(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	one, err := n.run(ctx, "=eth0")
	if err != nil {
		return err
	}
	two, err := n.run(ctx, "eth")
	if err != nil {
		return err
	}
	fmt.Println("| Call | Limit, ms | One link, ms | Share of the limit | Two links, ms | Gain |\n|---|--:|--:|--:|--:|--:|")
	for i, c := range s.chosen() {
		limit := c.sizes * float64(s.mib<<20) / (float64(s.mbit) * 1e6 / 8 * payload)
		fmt.Printf("| %s | %.0f | %.0f | %.2f | %.0f | %.2f |\n", c.name, 1000*limit, 1000*one[i], limit/one[i], 1000*two[i], one[i]/two[i])
	}
	return nil
}
