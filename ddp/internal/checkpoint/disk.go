package checkpoint

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// BeforeChange is called before each change to the disk, which fails if it does. Tests set it, to stop a Save at any point.
var BeforeChange = func(_, _ string) error { return nil }

func change(op, path string, do func() error) error {
	if err := BeforeChange(op, path); err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return do()
}

func write(f *os.File, data []byte) error {
	return change("write", f.Name(), func() error {
		_, err := f.Write(data)
		return err
	})
}

func remove(path string) error {
	err := change("remove", path, func() error { return os.Remove(path) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// writeDurably makes a file's bytes durable, but not its name, for which the folder must be synced.
func writeDurably(path string, flag int, fill func(*os.File) error) error {
	return change("open", path, func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|flag, 0o666)
		if err != nil {
			return err
		}
		if err = fill(f); err == nil {
			err = change("sync", path, f.Sync)
		}
		return cmp.Or(err, f.Close())
	})
}

func syncFolder(dir string) error {
	if runtime.GOOS == "windows" { // it cannot sync a folder
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return change("sync", dir, f.Sync)
}

// makeFolder is a durable os.MkdirAll.
func makeFolder(dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := change("mkdir", dir, func() error { return os.MkdirAll(dir, 0o777) }); err != nil {
		return err
	}
	return syncFolder(parent)
}
