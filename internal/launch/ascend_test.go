package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGroupLists(t *testing.T) {
	const pods = "RANK_TABLE_FILE=ranktable/testdata/pods.json MASTER_PORT=7 "
	for vars, want := range map[string]string{
		"RANK_TABLE_FILE=ranktable/testdata/groups.json MASTER_PORT=7 RANK_ID=1": "ascend 1/3 local 4 at 192.0.2.9:7",

		pods + "RANK_ID=3":                 "ascend 3/4 local 5 at 192.0.2.10:7",
		pods + "RANK_ID=job-2":             "ascend 0/4 local 7 at 192.0.2.10:7",
		pods + "RANK_ID=job-0 DEVICE_ID=1": "ascend 3/4 local 1 at 192.0.2.10:7",
		pods + "RANK_ID=job-0 DEVICE_ID=4": "ascend 2/4 local 4 at 192.0.2.10:7",
	} {
		assert.Equal(t, want, describe(t, detect(t, vars)), vars)
	}
	for vars, want := range map[string]string{
		"RANK_ID=job-0":             "DEVICE_ID does not say which",
		"RANK_ID=job-0 DEVICE_ID=2": "no such device",
		"RANK_ID=job-9":             `RANK_ID is "job-9"`,
	} {
		_, _, err := Detect(environ(t, pods+vars))
		assert.ErrorContains(t, err, want)
	}
}

func TestServersAreNeverSentToLoopback(t *testing.T) {
	text, err := os.ReadFile("testdata/labels.json")
	require.NoError(t, err)
	for _, id := range []string{"127.0.0.1", "0.0.0.0", "::1"} {
		path := filepath.Join(t.TempDir(), "table.json")
		require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(text), "left", id, 1)), 0o600))
		_, _, err := Detect(environ(t, "RANK_ID=1").with("RANK_TABLE_FILE", path))
		assert.ErrorContains(t, err, `server_id "`+id)
		assert.ErrorContains(t, err, "MASTER_ADDR is not set")
	}
}
