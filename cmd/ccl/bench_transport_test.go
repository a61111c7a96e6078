package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBenchSaysWhetherItsTransportIsEncrypted(t *testing.T) {
	for encrypt, want := range map[string]string{"": "over TCP, not encrypted", "on": "over TCP, encrypted"} {
		env := []string{"GOCCL_TRANSPORT=tcp", "GOCCL_ENCRYPT=" + encrypt}
		got := finishProcess(t, cclProcess(t, env, "bench", "--ranks", "2", "-e", "8", "-n", "1"))
		assert.Zero(t, got.status, got.stderr)
		assert.Contains(t, got.stdout, want)
	}
}
