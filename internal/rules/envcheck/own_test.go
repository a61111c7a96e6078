package envcheck

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
)

func TestAMisspeltSettingIsRefused(t *testing.T) {
	for name, meant := range map[string]string{
		"GOCCL_TOKN": "TOKEN", "GOCCL_ENCRYPTION": "ENCRYPT", "GOCCL_TIMEOUT_SECONDS": "TIMEOUT", "GOCCL_TOKENFILE": "TOKEN_FILE",
		"GOCCL_TOKEN_FILE_PATH": "TOKEN_FILE", "GOCCL_TRACE": "TRACE_DIR", "goccl_token": "TOKEN", "GOCL_TOKEN": "TOKEN",
		"GO_CCL_TOKEN": "TOKEN", "GOCCLTOKEN": "TOKEN", "GOCCL_SECURE": "INSECURE", "GOCCL_LAUNCHR": "LAUNCHER", "GOCCL_IFNAME_SOCKET": "SOCKET_IFNAME",
	} {
		err := Own(slog.Default(), []string{"GOCCL_CHECK=on", name + "=hunter2"})
		if assert.ErrorIs(t, err, hal.ErrInvalid, name) {
			assert.ErrorContains(t, err, "did you mean GOCCL_"+meant+"?")
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestOtherNamesAreLoggedOnceOrLeftAlone(t *testing.T) {
	var log strings.Builder
	logged.Delete(Finding{Name: "GOCCL_FLAVOUR"})
	environ := []string{
		"GOCCL_FLAVOUR=1", "GOCCL_TOKN=", "GOCCL_TOKEN=x", "NCCL_TOKEN=x", "LOCAL_NAME=x", "GOCACHE=x", "CCL_BACKEND=x",
		"GOCCL_PORT=tcp://10.0.0.1:29500", "GOCCL_SERVICE_HOST=10.0.0.1", "GOCCL_BACKEND_PORT_80_TCP_ADDR=10.0.0.1",
	}
	for range 2 {
		assert.NoError(t, Own(slog.New(slog.NewTextHandler(&log, nil)), environ))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "\n"))
	assert.Contains(t, log.String(), "GOCCL_FLAVOUR")
}
