package spawn

import (
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

const errBrokenPipe = windows.ERROR_NO_DATA

// What the ranks leave running ends only when this process does.
const sweepIsComplete = false

func launch(job Job, path string) (int, error) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)

	stdin, ok := job.Stdin.(*os.File)
	if !ok {
		r, w, err := os.Pipe()
		if err != nil {
			return 0, err
		}
		defer r.Close()
		go func() {
			defer w.Close()
			if job.Stdin != nil {
				_, _ = io.Copy(w, job.Stdin) // rank 0 need not read it all
			}
		}()
		stdin = r
	}
	return supervise(job, path, stdin, signals)
}

// A family is this process's descendants.
type family struct {
	exits chan exit
	ranks []*os.Process
}

// newFamily puts this process in a job object, which all its descendants inherit. The only handle closes when this
// process ends, however it ends, and Windows then ends them.
func newFamily(ranks int) (*family, error) {
	object, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, os.NewSyscallError("CreateJobObject", err)
	}
	limits := &windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{}
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	var pinned runtime.Pinner // the call takes the address as an integer
	pinned.Pin(limits)
	defer pinned.Unpin()
	if _, err := windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(limits)), uint32(unsafe.Sizeof(*limits))); err != nil {
		return nil, os.NewSyscallError("SetInformationJobObject", err)
	}
	if err := windows.AssignProcessToJobObject(object, windows.CurrentProcess()); err != nil {
		return nil, os.NewSyscallError("AssignProcessToJobObject", err)
	}
	return &family{exits: make(chan exit, ranks)}, nil
}

func (f *family) start(rank int, path string, args, env []string, files []*os.File) error {
	p, err := os.StartProcess(path, args, &os.ProcAttr{Env: env, Files: files})
	if err != nil {
		return err
	}
	f.ranks = append(f.ranks, p)
	go func() {
		e := exit{rank: rank, code: 1}
		if state, err := p.Wait(); err == nil {
			e.code = state.ExitCode()
		}
		f.exits <- e
	}()
	return nil
}

// signal ends the ranks, as Windows has no way to ask. Ctrl-C has already reached them through the console.
func (f *family) signal(sig syscall.Signal) {
	if sig == syscall.SIGINT {
		return
	}
	for _, p := range f.ranks {
		_ = p.Kill() // it may have ended
	}
}

func (f *family) wake() {}

func (f *family) killRemains(exit) {}

func (f *family) sweep() {}
