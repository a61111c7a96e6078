package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTransportAndSecret(t *testing.T) {
	t.Setenv("HOME", "")
	t.Setenv("XDG_CONFIG_HOME", "")
	for environ, want := range map[string]string{
		"":                                     `transport +shared memory within a host; TCP between hosts, encrypted\n +secret +new for each job`,
		"GOCCL_ENCRYPT=off GOCCL_TOKEN=x":      `between hosts, not encrypted\n +secret +the token`,
		"GOCCL_INSECURE=on":                    `between hosts, not encrypted\n +secret +none(?s:.*)note: GOCCL_INSECURE`,
		"GOCCL_TRANSPORT=tcp":                  `TCP within a host, not encrypted; TCP between hosts, encrypted`,
		"GOCCL_TRANSPORT=tcp GOCCL_ENCRYPT=on": `TCP within a host, encrypted`,
		"GOCCL_ENCRYPTION=on":                  `error: GOCCL_ENCRYPTION: .*did you mean GOCCL_ENCRYPT\?`,
		"GOCCL_PORT=tcp://10.0.0.1:80":         `No problems`,
	} {
		assert.Regexp(t, want, textOf(t, examine(environ, fake)), environ)
	}
	assert.Contains(t, examine("", ascend, fake).Transport, "hccl's own, which ccl cannot encrypt")
}
