package secret

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRead(t *testing.T) {
	dir := t.TempDir()
	read := func(text string) (string, error) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "token"), []byte(text), 0o644))
		return Read(filepath.Join(dir, "token"))
	}
	for _, text := range []string{"a b", "a b\n", "a b\r\n\r\n", "\ufeffa b\r\n", " a b\t"} {
		token, err := read(text)
		require.NoError(t, err)
		assert.Equal(t, "a b", token, "%q", text)
	}
	for text, want := range map[string]string{
		"": "is empty", "\ufeff\r\n": "is empty", "\xff\xfea\x00": "UTF-16", strings.Repeat("x", MaxFile+1): "over the limit of 64 KiB",
	} {
		_, err := read(text)
		assert.ErrorContains(t, err, want)
	}
	_, err := Read(dir)
	assert.ErrorContains(t, err, "not a regular file")
}

func TestTheUsersSecretIsMadeOnceAndKeptPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no modes")
	}
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("HOME", t.TempDir())
	tokens := make([]string, 16)
	var racers sync.WaitGroup
	for i := range tokens {
		racers.Go(func() {
			var err error
			tokens[i], err = User()
			assert.NoError(t, err)
		})
	}
	racers.Wait()
	for _, token := range tokens {
		assert.Equal(t, tokens[0], token)
	}
	assert.GreaterOrEqual(t, len(tokens[0]), 26)
	path, err := UserPath()
	require.NoError(t, err)
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, files, 1)

	require.NoError(t, os.Chmod(path, 0o640))
	_, err = User()
	assert.ErrorContains(t, err, "chmod 600")

	t.Setenv("HOME", t.TempDir())
	other, err := User()
	require.NoError(t, err)
	assert.NotEqual(t, tokens[0], other)

	t.Setenv("HOME", "")
	_, err = User()
	assert.ErrorContains(t, err, "HOME")
}

func TestWithoutAHomeFolderTheSecretIsKeptOnTheHost(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no modes")
	}
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("HOME", "")
	first, err := UserOrLocal()
	require.NoError(t, err)
	t.Setenv("HOME", os.DevNull) // in which nothing can be made
	second, err := UserOrLocal()
	require.NoError(t, err)
	assert.Equal(t, first, second)

	made, _ := filepath.Glob(filepath.Join(temp, "*"))
	require.Len(t, made, 1)
	refused := func(change error) {
		t.Helper()
		require.NoError(t, change)
		_, err := UserOrLocal()
		assert.ErrorContains(t, err, "not a folder of this user's alone")
	}
	dir := made[0]
	refused(os.Chmod(dir, 0o777))
	require.NoError(t, os.Chmod(dir, 0o700))
	require.NoError(t, os.Rename(dir, dir+".real"))
	refused(os.Symlink(dir+".real", dir))
	if os.Getuid() == 0 {
		require.NoError(t, os.Remove(dir))
		require.NoError(t, os.Rename(dir+".real", dir))
		refused(os.Chown(dir, 1, 1))
	}

	t.Setenv("HOME", temp)
	_, err = UserOrLocal()
	require.NoError(t, err)
	path, _ := UserPath()
	require.NoError(t, os.Chmod(path, 0o644))
	_, err = UserOrLocal()
	assert.ErrorContains(t, err, "mode 0644", "a faulty secret in the home folder is not passed over")
}
