package ranktable

import (
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func sample(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	require.NoError(t, err)
	return string(data)
}

func loadText(t *testing.T, text string) (*Table, error) {
	path := filepath.Join(t.TempDir(), "hccl.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path)
}

func TestVersion10(t *testing.T) {
	ip := netip.MustParseAddr
	want := &Table{Version: "1.0", Servers: []Server{
		{ID: "node-a", Addr: ip("192.0.2.10"), Devices: []Device{{0, 4, ip("198.51.100.1"), ""}, {1, 5, ip("198.51.100.2"), ""}}},
		{ID: "node-b", Devices: []Device{{2, 0, ip("198.51.100.3"), ""}}},
	}}
	text := sample(t, "two-servers")
	for name, text := range map[string]string{
		"as written":       text,
		"saved on Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"bare numbers":     regexp.MustCompile(`"(\d+|1\.0)"`).ReplaceAllString(text, "$1"),
		"padded values":    strings.ReplaceAll(text, `": "`, `": " `),
		"other fields":     strings.ReplaceAll(text, `"device":`, `"host_nic_ip": "reserve", "container_ip": null, "device":`),
	} {
		got, err := loadText(t, text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}

	assert.Equal(t, 3, want.Size())
	server, local := want.Locate(1)
	assert.Equal(t, "node-a", server.ID)
	assert.Equal(t, 1, local)
	for _, rank := range []int{-1, 3} {
		server, _ = want.Locate(rank)
		assert.Nil(t, server)
	}
}

func TestVersion12(t *testing.T) {
	got, err := Load("testdata/supernodes.json")
	require.NoError(t, err)
	assert.Equal(t, 3, got.Size())
	assert.Equal(t, 2, got.SuperPods)
	assert.Equal(t, "1", got.Servers[1].SuperPod)
	assert.Equal(t, "192.0.2.77", got.Servers[0].Addr.String())
}

func TestGroupLists(t *testing.T) {
	ip := netip.MustParseAddr
	for name, want := range map[string][]Server{
		"groups": {
			{ID: "192.0.2.9", Devices: []Device{{0, 5, ip("198.51.100.2"), ""}, {1, 4, ip("198.51.100.1"), ""}}},
			{ID: "192.0.2.10", Devices: []Device{{2, 0, ip("198.51.100.3"), ""}}},
		},
		"pods": { // as text, 10 comes before 9
			{ID: "192.0.2.10", Devices: []Device{{0, 7, ip("198.51.100.4"), "job-2"}}},
			{ID: "192.0.2.9", Devices: []Device{
				{1, 0, ip("198.51.100.3"), "job-1"}, {2, 4, ip("198.51.100.2"), "job-0"}, {3, 5, ip("198.51.100.1"), "job-0"},
			}},
		},
	} {
		got, err := loadText(t, "\ufeff"+strings.ReplaceAll(sample(t, name), "\n", "\r\n"))
		require.NoError(t, err, name)
		assert.Equal(t, &Table{Servers: want}, got, name)
	}
}

var faults = []struct{ sample, old, new, want string }{
	{"two-servers", `"completed"`, `"initializing"`, `status is still "initializing"`},
	{"two-servers", `"completed"`, `"done"`, `status is "done"`},
	{"two-servers", `"status"`, `"state"`, `status is missing`},
	{"two-servers", `"1.0"`, `"2.0"`, `version is "2.0", and only versions 1.0 and 1.2`},
	{"two-servers", `"version"`, `"v"`, `version is missing`},
	{"two-servers", `"server_count": "2"`, `"server_count": "3"`, `server_count is 3, but server_list has 2`},
	{"two-servers", `"server_count": "2",`, ``, `server_count is missing`},
	{"two-servers", `"server_list"`, `"group_list"`, `server_list is missing`},
	{"two-servers", `"node-b"`, `"node-a"`, `server_list[0] and [1] both have server_id "node-a"`},
	{"two-servers", `"node-b"`, `""`, `server_list[0].server_id is missing`},
	{"two-servers", `node-b`, strings.Repeat("b", 65), `longer than 64`},
	{"two-servers", `"device"`, `"devices"`, `server_list[0].device is missing`},
	{"two-servers", `"192.0.2.10"`, `"head"`, `server_list[1].host_ip is "head"`},
	{"two-servers", `"rank_id": "2"`, `"rank_id": "1"`, `rank_id 1 appears twice, on servers "node-a" and "node-b"`},
	{"two-servers", `"rank_id": "2"`, `"rank_id": "2000000000"`, `no device has rank_id 2`},
	{"two-servers", `"rank_id": "2"`, `"rank_id": -2`, `server_list[0].device[0].rank_id is "-2"`},
	{"two-servers", `"rank_id": "2"`, `"rank": "2"`, `rank_id is missing`},
	{"two-servers", `"rank_id": "2"`, `"rank_id": [2]`, `rank_id is a JSON array where a string belongs`},
	{"two-servers", `"device_id": "5"`, `"device_id": "4"`, `device[1].device_id 4 appears twice`},
	{"two-servers", `100.3"`, `100.1"`, `ranks 0 and 2 both have device_ip 198.51.100.1`},
	{"two-servers", `100.3"`, `100.300"`, `device_ip is "198.51.100.300"`},
	{"two-servers", `"16667"`, `"65536"`, `device_port is "65536"`},
	{"two-servers", `"rank_id": "2"}`, `"rank_id": "2"},`, `line 10: not valid JSON`},
	{"groups", `"completed"`, `"initializing"`, `status is still`},
	{"groups", `"deploy_mode"`, `"mode"`, `instance_list[0].pod_name is missing; a table that goes by rank_id needs deploy_mode`},
	{"groups", `"group_count": "1"`, `"group_count": "2"`, `group_count is 2, but group_list has 1`},
	{"groups", `"instance_count": "3"`, `"instance_count": "8"`, `instance_count is 8, but instance_list has 3`},
	{"groups", `"instance_list"`, `"instances"`, `group_list[0].instance_list is missing`},
	{"groups", `"rank_id": "2"`, `"rank_id": "0"`, `rank_id 0 appears twice`},
	{"groups", `"rank_id": "2", `, ``, `instance_list[0].rank_id is missing`},
	{"groups", `"device_id": "5"`, `"device_id": "4"`, `device_id 4 appears twice on server "192.0.2.9"`},
	{"groups", `"devices": [`, `"devices": [{}, `, `an instance is one rank`},
	{"pods", `"job-1"`, `"job-0"`, `instance_list[1].pod_name "job-0" appears twice`},
	{"pods", `"server_id"`, `"server"`, `instance_list[0].server_id is missing`},
	{"pods", `"device_id": "7"`, `"device_id": "x"`, `group_list[1].instance_list[0].devices[0].device_id is "x"`},
	{"supernodes", `"16666"`, `"16665"`, `host_port 16665 appears twice`},
	{"supernodes", `[{"server_id": "b"}]`, `[{"server_id": "c"}]`, `server_id "c", which is not in server_list`},
	{"supernodes", `[{"server_id": "b"}]`, `[{"server_id": "a"}]`, `has server_id "a" twice`},
	{"supernodes", `[{"server_id": "b"}]`, `{}`, `is a JSON object where a list belongs`},
	{"supernodes", `"super_pod_id": "1"`, `"super_pod_id": "0"`, `super_pod_id "0" appears twice`},
}

func TestFaultsAreNamed(t *testing.T) {
	for _, f := range faults {
		_, err := loadText(t, strings.Replace(sample(t, f.sample), f.old, f.new, 1))
		assert.ErrorIs(t, err, hal.ErrInvalid, f.want)
		assert.ErrorContains(t, err, f.want)
		assert.ErrorContains(t, err, "hccl.json")
	}
	swap := strings.NewReplacer(`"rank_id": "1"`, `"rank_id": "2"`, `"rank_id": "2"`, `"rank_id": "1"`)
	for text, want := range map[string]string{
		swap.Replace(sample(t, "two-servers")): "interleave at rank_id 1",
		" \n":                                  "it is empty",
		"[]":                                   "the table is a JSON array where an object belongs",
		"\xff\xfe{\x00}\x00":                   "not valid JSON in UTF-8",
		`{"status": "initializing"}`:           "still",
	} {
		_, err := loadText(t, text)
		assert.ErrorContains(t, err, want)
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	_, err := Load(filepath.Join(dir, "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Load(dir)
	assert.ErrorContains(t, err, "not a regular file")
	_, err = loadText(t, strings.Repeat(" ", MaxBytes+1))
	assert.ErrorContains(t, err, "limit of 32 MiB")
	_, err = loadText(t, `{"server_list":[`+strings.Repeat("{},", maxObjects)+"{}]}")
	assert.ErrorContains(t, err, "more entries than the limit")
}

func TestALongListOfOtherValuesTakesNoMemory(t *testing.T) {
	for value, kind := range map[string]string{"0": "number", "null": "null", "[]": "array"} {
		data := []byte(`{"server_list":[{"device":[` + strings.Repeat(value+",", 100_000) + `0]}]}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse(data)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, "server_list.device is a JSON "+kind+" where an object belongs")
		assert.Less(t, int(after.TotalAlloc-before.TotalAlloc), len(data))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f, "two-servers"))
	f.Add(sample(f, "supernodes"))
	f.Add(sample(f, "groups"))
	f.Add(sample(f, "pods"))
	for _, fault := range faults {
		f.Add(strings.Replace(sample(f, fault.sample), fault.old, fault.new, 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		table, err := parse([]byte(text))
		if err != nil {
			require.Less(t, len(err.Error()), 2000)
			return
		}
		devices := 0
		for _, s := range table.Servers {
			devices += len(s.Devices)
		}
		require.Equal(t, devices, table.Size())
		for rank := range devices {
			server, local := table.Locate(rank)
			require.Equal(t, rank, server.Devices[local].Rank)
		}
	})
}
