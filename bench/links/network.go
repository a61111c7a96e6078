package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	hosts = 4
	links = 2
)

// A network is hosts whose eth0 and eth1 lead to two bridges in a further namespace.
type network struct{ namespaces []string }

func newNetwork(ctx context.Context, mbit int) (n *network, err error) {
	n = new(network)
	do := func(format string, args ...any) {
		if words := strings.Fields(fmt.Sprintf(format, args...)); err == nil {
			if out, failed := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); failed != nil {
				err = fmt.Errorf("%s (this needs root and iproute2): %w: %s", strings.Join(words, " "), failed, out)
			}
		}
	}
	for i := range hosts + 1 {
		name := fmt.Sprintf("ccl-links%d-%d", os.Getpid(), i)
		if do("ip netns add %s", name); err != nil {
			return n, err
		}
		n.namespaces = append(n.namespaces, name)
		do("ip -n %s link set dev lo up", name)
	}
	// The bucket holds one merged packet, and the queue 20 ms.
	fabric, shape := n.namespaces[hosts], fmt.Sprintf("root tbf rate %dmbit burst 72kb latency 20ms", mbit)
	for link := range links {
		do("ip -n %s link add name br%d up type bridge", fabric, link)
		for h, host := range n.namespaces[:hosts] {
			port := fmt.Sprintf("port%d-%d", h, link)
			do("ip -n %s link add name %s up master br%d type veth peer name eth%d netns %s", fabric, port, link, link, host)
			do("ip -n %s address add 10.77.%d.%d/24 dev eth%d", host, link, h+1, link)
			do("ip -n %s link set dev eth%d up", host, link)
			do("tc -n %s qdisc add dev eth%d %s", host, link, shape)
			do("tc -n %s qdisc add dev %s %s", fabric, port, shape)
		}
	}
	return n, err
}

func (n *network) remove(ctx context.Context) {
	for _, name := range n.namespaces {
		if err := exec.CommandContext(ctx, "ip", "netns", "delete", name).Run(); err != nil {
			fmt.Fprintf(os.Stderr, "links: deleting the namespace %s: %v\n", name, err)
		}
	}
}

// run starts a rank on each host, and returns the seconds of each call.
func (n *network) run(ctx context.Context, interfaces string) (seconds []float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var outputs [hosts]bytes.Buffer
	token := rand.Text()
	ranks, ctx := errgroup.WithContext(ctx)
	for rank, host := range n.namespaces[:hosts] {
		cmd := exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", host, self, "-rank"}, os.Args[1:]...)...)
		cmd.Env = append(os.Environ(), "GOCCL_LAUNCHER=env", "GOCCL_TOKEN="+token, "GOCCL_SOCKET_IFNAME="+interfaces,
			"MASTER_ADDR=10.77.0.1", "MASTER_PORT=29500", fmt.Sprint("WORLD_SIZE=", hosts), fmt.Sprint("RANK=", rank))
		cmd.Stdout, cmd.Stderr = &outputs[rank], os.Stderr
		ranks.Go(cmd.Run)
	}
	if err = ranks.Wait(); err == nil {
		err = json.Unmarshal(outputs[0].Bytes(), &seconds)
	}
	return seconds, err
}
