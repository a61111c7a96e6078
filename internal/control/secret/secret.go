// Package secret reads the files that hold a job's secret, and makes the user's own.
package secret

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// MaxFile is the most bytes in a file that holds a secret.
const MaxFile = 64 << 10

// Read returns the secret in a file, without a byte order mark or the white space around it.
func Read(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() { // a pipe could block, and would be empty for the next join
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	token := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	utf16 := bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
	switch {
	case err != nil:
		return "", err
	case len(data) > MaxFile:
		return "", fmt.Errorf("%s is over the limit of %d KiB", path, MaxFile>>10)
	case utf16 && bytes.Contains(data, []byte{0}):
		return "", fmt.Errorf("%s is in UTF-16; save it as UTF-8", path)
	case len(token) == 0:
		return "", fmt.Errorf("%s is empty", path)
	}
	return string(token), nil
}

// ReadPrivate is Read for a file that no other user may have access to.
func ReadPrivate(path string) (string, error) {
	token, err := Read(path)
	if err != nil || runtime.GOOS == "windows" { // where a mode says nothing, and the user's folders are private
		return token, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if mode := info.Mode().Perm(); mode&0o077 != 0 {
		return "", fmt.Errorf("%s has mode %04o, which lets other users at it; remove it, or run chmod 600 on it", path, mode)
	}
	return token, nil
}

// Create writes a private file, which appears complete or not at all, also over NFS. It leaves one that exists as it is,
// and then returns an error that matches fs.ErrExist.
func Create(path, token string) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".goccl-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(token + "\n")
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}

// UserPath returns where the user's own secret is kept.
func UserPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "goccl", "token"), nil
}

// User returns the user's own secret, which it draws on first use. Hosts that share the home folder get the same.
func User() (string, error) {
	path, err := UserPath()
	if err != nil {
		return "", err
	}
	return readOrDraw(path)
}

// UserOrLocal is User. Where no home folder can keep that secret, it returns one that only this host has, from a
// private folder in the temporary one.
func UserOrLocal() (string, error) {
	token, err := User()
	if path, _ := UserPath(); err == nil || exists(path) {
		return token, err
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprint("goccl-user-", os.Getuid()))
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() || !private(info) {
		return "", cmp.Or(err, fmt.Errorf("%s is not a folder of this user's alone; remove it, or set TMPDIR", dir))
	}
	return readOrDraw(filepath.Join(dir, "token"))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func readOrDraw(path string) (string, error) {
	if token, err := ReadPrivate(path); !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = Create(path, rand.Text())
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return ReadPrivate(path)
}

// Advice ends an error about a missing secret with the two lines that supply one. It has no line break, so that a log
// keeps it with the error.
func Advice(kubernetes bool) string {
	const open = " (GOCCL_INSECURE=on runs without a secret, open to anyone)"
	if kubernetes {
		return "run `kubectl create secret generic goccl --from-literal=GOCCL_TOKEN=$(openssl rand -hex 32)`, " +
			"and give each container `envFrom: [{secretRef: {name: goccl}}]`" + open
	}
	return "run `(umask 077; openssl rand -hex 32 > ~/goccl.token)` once, copy that file to each host, " +
		"and give each rank `export GOCCL_TOKEN_FILE=~/goccl.token`" + open
}
