package topo

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl/internal/rules/matrix"
)

// Sysfs reads the PCI tree from the sysfs mounted at root. A machine without PCI has no devices.
func Sysfs(root string) (*Topology, error) {
	folder := filepath.Join(root, "bus/pci/devices")
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	t := &Topology{Source: "sysfs", Devices: []Device{}, Links: [][]Link{}}
	var paths [][]string
	for _, entry := range entries {
		dir := filepath.Join(folder, entry.Name())
		read := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(dir, name)) // what a kernel or container leaves out is unknown
			return strings.TrimSpace(string(text))
		}
		id, class := read("vendor"), read("class")
		i := slices.IndexFunc(matrix.Vendors(), func(v matrix.Vendor) bool {
			return v.PCI.ID == id && startsWithAny(class, v.PCI.Classes) && (v.PCI.Devices == nil || startsWithAny(read("device"), v.PCI.Devices))
		})
		if i < 0 {
			continue
		}
		vendor := matrix.Vendors()[i]
		node, err := strconv.Atoi(read("numa_node"))
		if err != nil {
			node = -1
		}
		t.Devices = append(t.Devices, Device{
			Name: vendor.PCI.Vendor + " device " + read("device"), Backend: vendor.Backend, BusID: entry.Name(),
			NUMA: node, CPUs: read("local_cpulist"),
		})
		paths = append(paths, pciPath(dir))
	}
	for i, a := range t.Devices {
		row := make([]Link, len(t.Devices))
		for j, b := range t.Devices {
			row[j] = distance(paths[i], paths[j], a.NUMA == b.NUMA)
		}
		row[i] = Self
		t.Links = append(t.Links, row)
	}
	return t, nil
}

// pciPath lists the host bridge, the bridges below it and the device itself, or nothing if the tree is hidden.
func pciPath(link string) []string {
	target, _ := os.Readlink(link)
	parts := strings.Split(filepath.ToSlash(target), "/")
	for i, part := range slices.Backward(parts) {
		if strings.HasPrefix(part, "pci") && strings.Contains(part, ":") {
			return parts[i:]
		}
	}
	return nil
}

func distance(a, b []string, sameNode bool) Link {
	if a == nil || b == nil {
		return Unknown
	}
	shared := 0
	for shared < min(len(a), len(b)) && a[shared] == b[shared] {
		shared++
	}
	switch {
	case shared == 0 && sameNode:
		return Node
	case shared == 0:
		return System
	case shared == 1:
		return HostBridge
	case max(len(a), len(b))-shared <= 2: // below a switch's upstream port come one downstream port and the device
		return Switch
	}
	return Switches
}

func startsWithAny(s string, starts []string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(s, start) })
}
