package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/control/secret"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/launch"
)

// checkSecret asks whether a job that was given no token could come by one. It creates none.
func (e *exam) checkSecret(s *config.Settings, job launch.Job) {
	if s.Token != "" || s.Insecure || job.Size == 1 {
		return
	}
	_, fallback, err := job.Secret(e.getenv)
	if err != nil {
		e.add(Error, "secret", plain(err), "give the job a secret")
	}
	if _, carried := job.Meet.(control.SecretCarrier); carried || fallback == nil {
		return
	}
	path, err := secret.UserPath()
	if err == nil {
		_, err = secret.ReadPrivate(path)
	}
	severity := Warning
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		if severity = Note; path != "" { // a job on one host needs no home folder
			err = writable(filepath.Dir(path))
		}
	}
	if err == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	who := "ranks on other hosts could not join"
	if control.OnAnotherHost(ctx, job.Meet) {
		severity, who = Error, "this rank could not join rank 0, which is on another host"
	}
	e.add(severity, "secret", who+", for want of a secret in the home folder: "+err.Error(), fallback.Advice)
}

func (e *exam) checkTraceDir(dir string) {
	if dir == "" {
		return
	}
	if err := writable(dir); err != nil {
		e.add(Error, "GOCCL_TRACE_DIR", "the flight record would be lost: "+err.Error(), "name a folder that this user can write or create")
	}
}

// writable reports why no file could be written in dir once it had been created. It leaves nothing behind.
func writable(dir string) error {
	for {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			break
		}
		dir = filepath.Dir(dir)
	}
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if !info.IsDir() {
		return fmt.Errorf("%s is not a folder", dir)
	}
	file, err := os.CreateTemp(dir, ".ccl-doctor-*")
	if err != nil {
		return err
	}
	_, err = file.WriteString("\n") // a full disk still takes an empty file
	return errors.Join(err, file.Close(), os.Remove(file.Name()))
}

// ownFiles is how many files a rank has open besides its connections to other ranks: the standard streams,
// those of Go's runtime, its listeners, and its shared memory.
const ownFiles = 11

// checkOpenFiles compares the limit with what rank 0 needs, which holds a connection to every other rank.
func (e *exam) checkOpenFiles(job launch.Job) {
	need := uint64(ownFiles + job.Size - 1)
	fix := fmt.Sprintf("raise the hard limit (ulimit -Hn) to at least %d", 4*need)
	switch text := fmt.Sprintf("the limit is %d, and rank 0 of %d ranks needs %d to join", e.OpenFiles, job.Size, need); {
	case e.OpenFiles == 0 || job.Size == 1:
	case e.OpenFiles < need && job.Rank == 0:
		e.add(Error, "open files", text, fix)
	case e.OpenFiles < need:
		e.add(Error, "open files", text, fix+", unless rank 0 has a higher one")
	case e.OpenFiles < 2*need:
		e.add(Warning, "open files", text+", and up to as many again for its data and for each Split", fix)
	}
}

func (e *exam) checkSharedMemory(s *config.Settings, job launch.Job) {
	if job.Size == 1 || s.Transport == "tcp" || runtime.GOOS != "linux" {
		return
	}
	file, err := shm.Create()
	if err == nil {
		var heap shm.Heap
		err = errors.Join(heap.Share(file, 0, 2), heap.Close())
	}
	if errors.Is(err, errors.ErrUnsupported) {
		e.add(Note, "shared memory", "ranks on this host would use TCP: "+err.Error(), "lift that limit if several ranks share this host")
	} else if err != nil {
		e.add(Error, "shared memory", err.Error(), "mend that, or set GOCCL_TRANSPORT=tcp")
	}
}
