package spawn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// maxLine is the longest labelled line. A longer one is broken, so that no rank holds up the others' output.
const maxLine = 1 << 20

// An output carries what the ranks write to where it belongs.
type output struct {
	label bool
	width int // of a rank's number

	stderr io.Writer // where to say that output was lost

	writing sync.Mutex
	lost    bool
	copies  sync.WaitGroup
	pipes   []*os.File
}

// open returns the files for a rank to write to, and a function to call once its process has them.
func (o *output) open(rank int, stdout, stderr io.Writer) (out, errOut *os.File, started func(), err error) {
	var files [2]*os.File
	var ours []*os.File
	started = func() {
		for _, f := range ours {
			f.Close()
		}
	}
	for i, to := range []io.Writer{stdout, stderr} {
		if f, ok := to.(*os.File); ok && !o.label {
			files[i] = f
			continue
		}
		r, w, err := os.Pipe()
		if err != nil {
			started()
			return nil, nil, nil, err
		}
		files[i], ours, o.pipes = w, append(ours, w), append(o.pipes, r)
		o.copies.Go(func() {
			defer r.Close() // if to is a broken pipe, the rank now learns of it as from any broken pipe
			o.copyLines(to, r, rank)
		})
	}
	return files[0], files[1], started, nil
}

func (o *output) copyLines(to io.Writer, from io.Reader, rank int) {
	var line []byte
	if o.label {
		line = fmt.Appendf(nil, "[%*d] ", o.width, rank)
	}
	prefix, r := len(line), bufio.NewReader(from)
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		more := errors.Is(err, bufio.ErrBufferFull)
		if more && len(line)-prefix < maxLine {
			continue
		}
		if len(line) > prefix {
			if o.label && err != nil {
				line = append(line, '\n')
			}
			if !o.write(to, line) {
				return
			}
		}
		if err != nil && !more {
			return
		}
		line = line[:prefix]
	}
}

// write returns false if nobody reads to any more. After any other error, such as a full disk, the ranks carry on.
func (o *output) write(to io.Writer, line []byte) bool {
	o.writing.Lock()
	defer o.writing.Unlock()
	_, err := to.Write(line)
	if errors.Is(err, errBrokenPipe) {
		return false
	}
	if err != nil && !o.lost {
		o.lost = true
		fmt.Fprintln(o.stderr, "ccl: the ranks' output is being lost:", err)
	}
	return true
}

// wait returns when all output has been passed on. Where a descendant can escape, and so keep its pipe open,
// it waits only a while for that.
func (o *output) wait() {
	if !sweepIsComplete {
		defer time.AfterFunc(5*time.Second, func() {
			for _, r := range o.pipes {
				r.Close()
			}
		}).Stop()
	}
	o.copies.Wait()
}
