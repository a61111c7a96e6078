package elastic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ccl/ccl"
)

// Dir returns a store in a folder that all members can write: a local one, or a shared one as under Slurm.
// The folder is made if it is missing. Its file system must have hard links.
func Dir(path string) Store { return dir(path) }

type dir string

// maxEntry is more than the roster of the largest group takes.
const maxEntry = 4 << 20

func (d dir) Create(ctx context.Context, key string, value []byte) error {
	_, err := within(ctx, d, key, func(path string) (struct{}, error) { return struct{}{}, createFile(path, value) })
	return err
}

// createFile writes a draft and links it, which unlike a rename fails if the name is taken.
func createFile(path string, value []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	draft, err := os.Create(filepath.Join(filepath.Dir(path), "."+rand.Text()))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(value)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (d dir) Get(ctx context.Context, key string) ([]byte, error) {
	return within(ctx, d, key, func(path string) ([]byte, error) {
		info, err := os.Lstat(path)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() || info.Size() > maxEntry {
			return []byte{}, nil // which is no entry either
		}
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return io.ReadAll(io.LimitReader(f, maxEntry))
	})
}

func (d dir) List(ctx context.Context, folder string) ([]string, error) {
	return within(ctx, d, folder, func(path string) (names []string, err error) {
		files, err := os.ReadDir(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		for _, f := range files {
			if !strings.HasPrefix(f.Name(), ".") {
				names = append(names, f.Name())
			}
		}
		return names, err
	})
}

// within calls do with the path of key, and returns when that has or ctx has ended, since a file server may hang.
func within[T any](ctx context.Context, d dir, key string, do func(path string) (T, error)) (none T, _ error) {
	if d == "" || !filepath.IsLocal(key) {
		return none, fmt.Errorf("%w: %q in %q is no place for an entry", ccl.ErrInvalid, key, string(d))
	}
	var result T
	done := make(chan error, 1)
	go func() {
		// An NFS client remembers that a name was missing, until the folder is opened.
		if f, err := os.Open(string(d)); err == nil {
			f.Close()
		}
		var err error
		result, err = do(filepath.Join(string(d), key))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return none, fmt.Errorf("%s: %w", string(d), ctx.Err())
	case err := <-done:
		for _, lasting := range []error{fs.ErrPermission, errors.ErrUnsupported, syscall.ENOTDIR, syscall.EROFS} {
			if errors.Is(err, lasting) {
				return none, fmt.Errorf("%w: the store must be a folder in which this process can make files and hard links: %w", ccl.ErrInvalid, err)
			}
		}
		return result, err
	}
}
