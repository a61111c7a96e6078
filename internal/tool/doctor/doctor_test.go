package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	host "github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch/topo"
)

type probed struct {
	hal.Backend
	name  string
	probe func(hal.Settings) (hal.Info, error)
}

func (p probed) Name() string                           { return p.name }
func (p probed) Probe(s hal.Settings) (hal.Info, error) { return p.probe(s) }

func finds(name string, info hal.Info, err error) hal.Backend {
	return probed{Backend: host.New(), name: name, probe: func(hal.Settings) (hal.Info, error) { return info, err }}
}

var (
	fake  = finds("fake", hal.Info{}, nil)
	noGPU = finds("nccl", hal.Info{Library: "/lib/libnccl.so.2", Version: "2.28.9"},
		fmt.Errorf("%w: no GPU; check nvidia-smi", hal.ErrUnavailable))
	ascend = finds("hccl", hal.Info{
		Library: "/cann/libhccl.so", Version: "8.1.RC1", Product: "atlas-a2", Release: "8.1",
		Devices: []hal.DeviceInfo{{Name: "Ascend910B3", BusID: "0000:c1:00.0"}, {Name: "Ascend910B3"}},
	}, nil)
)

func examine(environ string, backends ...hal.Backend) *Report {
	return Examine(System{Backends: backends, Environ: strings.Fields(environ), ProbeTimeout: time.Hour})
}

func textOf(t *testing.T, r *Report) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, r.WriteText(&text))
	return text.String()
}

func TestSelection(t *testing.T) {
	for _, c := range []struct {
		environ, want string
		backends      []hal.Backend
	}{
		{"", "fake", []hal.Backend{fake}},
		{"", "hccl", []hal.Backend{noGPU, ascend, fake}},
		{"", "", []hal.Backend{noGPU, fake}},
		{"GOCCL_BACKEND=fake", "fake", []hal.Backend{noGPU, fake}},
		{"GOCCL_BACKEND=nccl", "", []hal.Backend{noGPU, ascend, fake}},
	} {
		r := examine(c.environ, c.backends...)
		assert.Equal(t, c.want, r.Selected, c)
		assert.Equal(t, c.want != "", r.Healthy(), r.Problems)
	}
}

func TestVersionWithoutADevice(t *testing.T) {
	r := examine("", noGPU, fake)
	assert.Equal(t, []Problem{{Error, "nccl", "no GPU", "check nvidia-smi"}}, r.Problems)
	assert.Contains(t, r.NotBuilt, "hccl")
	assert.NotContains(t, r.NotBuilt, "nccl")
	text := textOf(t, r)
	assert.Regexp(t, `nccl: cannot run\n +library +/lib/libnccl.so.2\n +version +2.28.9\n`, text)
	assert.Contains(t, text, "error: nccl: no GPU\n  to do: check nvidia-smi\n")
	assert.NotContains(t, text, "No problems")
}

func TestHealthyMachine(t *testing.T) {
	text := textOf(t, examine("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=2000", noGPU, ascend, fake))
	for _, want := range []string{
		`rank 1 of 2`, `why +no GPU`, `hccl: usable, selected`, `product +atlas-a2, release 8.1`,
		`device 0 +Ascend910B3 +0000:c1:00.0`, `No problems found`,
	} {
		assert.Regexp(t, want, text)
	}
}

func TestEachProblemIsNamedOnceWithItsFix(t *testing.T) {
	const job = "RANK=2 WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=2000 "
	table := filepath.Join(t.TempDir(), "table.json")
	require.NoError(t, os.WriteFile(table, []byte(`{"status":"completed","version":"1.0","server_count":"1",
		"server_list":[{"server_id":"a","device":[{"device_id":"0","rank_id":"0"}]}]}`), 0o644))
	for environ, want := range map[string][]string{
		"GOCCL_TIMEOUT=soon GOCCL_ALGO=best": {"GOCCL_TIMEOUT", "GOCCL_ALGO"},
		"GOCCL_ENCRYPT=on GOCCL_INSECURE=on": {"GOCCL_ENCRYPT", "GOCCL_INSECURE"},
		"GOCCL_ENCRYPT=on GOCCL_TOKEN=x":     nil,
		"GOCCL_BACKEND=rccl":                 {"GOCCL_BACKEND"},
		"GOCCL_DEVICE=2":                     {"GOCCL_DEVICE"},
		"GOCCL_DEVICE=1":                     nil,
		"RANK=1":                             {"launcher"},
		job + "LOCAL_RANK=2":                 {"launcher"},
		job + "LOCAL_RANK=2 GOCCL_DEVICE=0":  nil,
		job + "RANK_TABLE_FILE=" + table:     {"RANK_TABLE_FILE"},
		job + "RANK_TABLE_FILE=missing.json": {"RANK_TABLE_FILE"},
		"HCCL_OP_EXPANSION_MODE=CCU_MS":      {"HCCL_OP_EXPANSION_MODE"},
		"HCCL_OP_EXPANSION_MODE=AIV":         nil,
		"HCCL_CONNECT_TIMEOUT=5":             {"HCCL_CONNECT_TIMEOUT"},

		"GOCCL_BACKEND=fake GOCCL_PRODUCT=atlas-9":                    {"GOCCL_PRODUCT"},
		"GOCCL_BACKEND=fake GOCCL_PRODUCT=atlas-a3 GOCCL_RELEASE=new": {"GOCCL_RELEASE"},
	} {
		var subjects []string
		for _, p := range examine(environ, ascend, fake).Problems {
			subjects = append(subjects, p.Subject)
			assert.NotEmpty(t, p.Text, environ)
			assert.NotEmpty(t, p.Fix, environ)
		}
		assert.Equal(t, want, subjects, environ)
	}
}

func TestHardwareWithoutItsBackend(t *testing.T) {
	r := Examine(System{Backends: []hal.Backend{fake}, ProbeTimeout: time.Hour,
		PCI: []topo.Device{{Name: "Huawei device 0xd802", Backend: "hccl", BusID: "0000:c1:00.0"}}})
	require.Len(t, r.Problems, 1)
	assert.Contains(t, r.Problems[0].Fix, "-tags hccl")
	assert.True(t, r.Healthy())
}

func TestUnknownChip(t *testing.T) {
	r := examine("", finds("hccl", hal.Info{Devices: []hal.DeviceInfo{{Name: "Ascend910B"}}}, nil))
	require.Len(t, r.Problems, 1)
	assert.Contains(t, r.Problems[0].Fix, "GOCCL_PRODUCT")
}

func TestWedgedDriver(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := Examine(System{ProbeTimeout: time.Millisecond, Backends: []hal.Backend{probed{name: "rccl",
		probe: func(hal.Settings) (hal.Info, error) { <-release; return hal.Info{}, nil }}}})
	require.Len(t, r.Problems, 1)
	assert.Contains(t, r.Problems[0].Text, "did not answer")
}

func TestEnvironmentStaysTextAndSecret(t *testing.T) {
	echo := probed{Backend: host.New(), name: "hccl", probe: func(s hal.Settings) (hal.Info, error) { return hal.Info{Library: s.Library}, nil }}
	text := textOf(t, examine("GOCCL_LIBRARY=/x\x1b[2J GOCCL_TOKEN=hunter2", echo))
	assert.Contains(t, text, `/x\x1b[2J`)
	assert.NotContains(t, text, "\x1b")
	assert.NotContains(t, text, "hunter2")
}

func TestAJobWithTooManyRanks(t *testing.T) {
	const job = "RANK=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 GOCCL_TOKEN=secret WORLD_SIZE="
	assert.True(t, examine(job+"65536", fake).Healthy())
	assert.Contains(t, textOf(t, examine(job+"65537", fake)), "error: launcher: the job has 65537 ranks, but the most is 65536")
}
