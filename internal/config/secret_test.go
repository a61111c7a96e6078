package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestSecuritySettings(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("filed\r\n"), 0o644))
	type variables = map[string]string
	load := func(env, options variables) (*Settings, error) {
		return Load(func(name string) string { return env[name] }, func(s *Settings) {
			for name, value := range options {
				s.Override(name, value)
			}
		})
	}
	for _, c := range []struct {
		env, options   variables
		token          string
		between, local bool
	}{
		{between: true},
		{env: variables{"GOCCL_ENCRYPT": "on"}, between: true},
		{env: variables{"GOCCL_TRANSPORT": "tcp"}, between: true},
		{env: variables{"GOCCL_TRANSPORT": "tcp", "GOCCL_ENCRYPT": "on"}, between: true, local: true},
		{env: variables{"GOCCL_ENCRYPT": "off"}},
		{env: variables{"GOCCL_INSECURE": "on"}},
		{env: variables{"GOCCL_INSECURE": "on", "GOCCL_TOKEN": "given\n"}, token: "given"},
		{env: variables{"GOCCL_TOKEN_FILE": file}, token: "filed", between: true},
		{env: variables{"GOCCL_TOKEN_FILE": "absent", "GOCCL_TOKEN": "given"}, token: "given", between: true},
		{env: variables{"GOCCL_TOKEN": "given"}, options: variables{"GOCCL_TOKEN_FILE": file}, token: "filed", between: true},
	} {
		s, err := load(c.env, c.options)
		require.NoError(t, err)
		assert.Equal(t, []any{c.token, c.between, c.local}, []any{s.Token, s.Encrypt, s.EncryptLocal}, "%v", c)
	}
	_, err := load(variables{"GOCCL_INSECURE": "on", "GOCCL_ENCRYPT": "on"}, nil)
	assert.ErrorIs(t, err, hal.ErrInvalid)
}
