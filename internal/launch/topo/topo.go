// Package topo finds a machine's accelerators and how far they are from each other.
package topo

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Topology is the accelerators of one machine.
type Topology struct {
	Source  string   `json:"source"`         // "nvml" or "sysfs"
	Note    string   `json:"note,omitempty"` // what the source cannot show, and why
	Devices []Device `json:"devices"`        // in order of their PCI addresses
	Links   [][]Link `json:"links"`          // Links[i][j] is between devices i and j
}

// Device is one accelerator.
type Device struct {
	Name    string `json:"name"`
	Backend string `json:"backend"` // the one that drives it
	BusID   string `json:"bus_id"`
	NUMA    int    `json:"numa_node"` // the nearest node, or -1 if unknown
	CPUs    string `json:"cpus"`      // the nearest CPUs, such as "0-15,32-47"; empty if unknown
}

// Link is the best path between two devices, named as nvidia-smi names it.
type Link string

// The paths other than NVLink, nearest first.
const (
	Self       Link = "X"
	Switch     Link = "PIX"
	Switches   Link = "PXB"
	HostBridge Link = "PHB"
	Node       Link = "NODE"
	System     Link = "SYS"
	Unknown    Link = "?"
)

// NVLink is a path of n links side by side.
func NVLink(n int) Link { return Link("NV" + strconv.Itoa(n)) }

const legend = `NV#   that many NVLinks
PIX   at most one PCIe switch
PXB   several PCIe switches
PHB   a PCIe host bridge
NODE  between host bridges of one NUMA node
SYS   between NUMA nodes
`

// NVML asks NVIDIA's management library. The nccl backend sets it; it is nil in other builds.
var NVML func() (*Topology, error)

// Discover describes this machine.
func Discover() (*Topology, error) { return discover(NVML, "/sys") }

func discover(nvml func() (*Topology, error), sys string) (*Topology, error) {
	why := "this build has no NVML; build with -tags nccl"
	if nvml != nil {
		t, err := nvml()
		if err == nil && len(t.Devices) > 0 {
			return t, nil
		}
		if why = "NVML sees no GPU"; err != nil {
			why = err.Error()
		}
	}
	if _, err := os.Stat(sys); err != nil {
		return nil, fmt.Errorf("the topology comes from Linux's sysfs: %w", err)
	}
	t, err := Sysfs(sys)
	if err != nil {
		return nil, err
	}
	for _, d := range t.Devices {
		t.Note = "sysfs shows PCIe only, not a vendor's own links"
		if d.Backend == "nccl" {
			t.Note = "NVLink is not shown: " + why
			break
		}
	}
	return t, nil
}

// WriteText prints the matrix, with each device's details at the end of its row.
func (t *Topology) WriteText(out io.Writer) error {
	if len(t.Devices) == 0 {
		_, err := fmt.Fprintf(out, "No accelerator found (from %s).\n", t.Source)
		return err
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for i := range t.Devices {
		fmt.Fprintf(table, "\t%d", i)
	}
	fmt.Fprintln(table, "\tbus\tNUMA\tCPUs\tname")
	for i, d := range t.Devices {
		fmt.Fprint(table, i)
		for _, link := range t.Links[i] {
			fmt.Fprintf(table, "\t%s", link)
		}
		node, cpus := "-", "-"
		if d.NUMA >= 0 {
			node = strconv.Itoa(d.NUMA)
		}
		if d.CPUs != "" {
			cpus = d.CPUs
		}
		fmt.Fprintf(table, "\t%s\t%s\t%s\t%s\n", d.BusID, node, cpus, d.Name)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&text, "\n%s\nFrom %s, in PCI order; ccl doctor gives each ordinal's bus.\n", legend, t.Source)
	if t.Note != "" {
		fmt.Fprintf(&text, "Note: %s.\n", t.Note)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
