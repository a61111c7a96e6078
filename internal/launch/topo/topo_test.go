//go:build unix

package topo

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func addDevice(t *testing.T, root, path, vendor, class, node string) {
	t.Helper()
	dir, links := filepath.Join(root, "devices", path), filepath.Join(root, "bus/pci/devices")
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.MkdirAll(links, 0o755))
	files := map[string]string{"vendor": vendor, "class": class, "device": "0x2330"}
	if node != "" {
		files["numa_node"], files["local_cpulist"] = node, node+"0-"+node+"7"
	}
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o644))
	}
	require.NoError(t, os.Symlink("../../../devices/"+path, filepath.Join(links, filepath.Base(path))))
}

func TestSysfsDistances(t *testing.T) {
	root := t.TempDir()
	const top = "pci0000:00/0000:00:01.0/0000:01:00.0/"
	for _, path := range []string{
		top + "0000:02:00.0/0000:03:00.0",
		top + "0000:02:01.0/0000:04:00.0",
		top + "0000:02:02.0/0000:05:00.0/0000:06:00.0/0000:07:00.0",
		"pci0000:00/0000:00:02.0/0000:08:00.0",
		"pci0000:40/0000:40:01.0/0000:41:00.0",
	} {
		addDevice(t, root, path, "0x10de", "0x030200", "1")
	}
	addDevice(t, root, "pci0000:80/0000:80:01.0/0000:81:00.0", "0x10de", "0x030200", "2")

	got, err := Sysfs(root)
	require.NoError(t, err)
	assert.Equal(t, [][]Link{
		{"X", "PIX", "PXB", "PHB", "NODE", "SYS"},
		{"PIX", "X", "PXB", "PHB", "NODE", "SYS"},
		{"PXB", "PXB", "X", "PHB", "NODE", "SYS"},
		{"PHB", "PHB", "PHB", "X", "NODE", "SYS"},
		{"NODE", "NODE", "NODE", "NODE", "X", "SYS"},
		{"SYS", "SYS", "SYS", "SYS", "SYS", "X"},
	}, got.Links)
	assert.Equal(t, Device{"NVIDIA device 0x2330", "nccl", "0000:81:00.0", 2, "20-27"}, got.Devices[5])

	var text strings.Builder
	require.NoError(t, got.WriteText(&text))
	assert.Regexp(t, `(?m)^1 +PIX +X +PXB +PHB +NODE +SYS +0000:04:00.0 +1 +10-17 +NVIDIA device 0x2330$`, text.String())
}

func TestSysfsListsOnlyAccelerators(t *testing.T) {
	root := t.TempDir()
	addDevice(t, root, "pci0000:00/0000:00:01.0", "0x19e5", "0x030000", "0") // a management controller
	addDevice(t, root, "pci0000:00/0000:00:02.0", "0x10de", "0x040300", "0") // a GPU's audio
	addDevice(t, root, "pci0000:00/0000:00:03.0", "0x10de", "0x068000", "0") // an NVSwitch
	addDevice(t, root, "pci0000:00/0000:00:04.0", "0x8086", "0x030000", "0")
	addDevice(t, root, "pci0000:00/0000:00:05.0", "0x19e5", "0x120000", "-1")
	addDevice(t, root, "hidden/0000:00:06.0", "0x1002", "0x120000", "")

	got, err := discover(nil, root)
	require.NoError(t, err)
	require.Len(t, got.Devices, 2)
	assert.Equal(t, "hccl", got.Devices[0].Backend)
	assert.Equal(t, Device{"AMD device 0x2330", "rccl", "0000:00:06.0", -1, ""}, got.Devices[1])
	assert.Equal(t, Unknown, got.Links[0][1])
	assert.Contains(t, got.Note, "PCIe only")
}

func TestSysfsTellsIntelsCardsFromItsBuiltInGraphics(t *testing.T) {
	root := t.TempDir()
	for path, device := range map[string]string{"pci0000:00/0000:00:02.0": "0xa7a0", "pci0000:00/0000:03:00.0": "0xe20b"} {
		addDevice(t, root, path, "0x8086", "0x030000", "")
		require.NoError(t, os.WriteFile(filepath.Join(root, "devices", path, "device"), []byte(device+"\n"), 0o644))
	}
	got, err := discover(nil, root)
	require.NoError(t, err)
	assert.Equal(t, []Device{{"Intel device 0xe20b", "oneccl", "0000:03:00.0", -1, ""}}, got.Devices)
}

func TestDiscoverPrefersNVML(t *testing.T) {
	root := t.TempDir()
	addDevice(t, root, "pci0000:00/0000:00:01.0", "0x10de", "0x030200", "0")
	for _, c := range []struct {
		nvml         func() (*Topology, error)
		source, note string
	}{
		{func() (*Topology, error) { return &Topology{Source: "nvml", Devices: []Device{{}}}, nil }, "nvml", ""},
		{func() (*Topology, error) { return &Topology{Source: "nvml"}, nil }, "sysfs", "NVLink is not shown: NVML sees no GPU"},
		{func() (*Topology, error) { return nil, errors.New("no driver") }, "sysfs", "NVLink is not shown: no driver"},
		{nil, "sysfs", "NVLink is not shown: this build has no NVML; build with -tags nccl"},
	} {
		got, err := discover(c.nvml, root)
		require.NoError(t, err)
		assert.Equal(t, c.source, got.Source)
		assert.Equal(t, c.note, got.Note)
	}
}

func TestMachinesWithoutDevices(t *testing.T) {
	got, err := discover(nil, t.TempDir())
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, got.WriteText(&text))
	assert.Equal(t, "No accelerator found (from sysfs).\n", text.String())

	_, err = discover(nil, filepath.Join(t.TempDir(), "none"))
	assert.ErrorContains(t, err, "sysfs")
}
