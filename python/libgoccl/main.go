// Libgoccl is the C interface of package bridge, built with -buildmode=c-shared. Groups and tasks cross as numbers.
// A number that is not, or no longer, in use is harmless.
package main

// #include <stdint.h>
import "C"

import (
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/python/internal/bridge"
)

func main() {}

// A table numbers values from 1.
type table[T bridge.Group | bridge.Task] struct {
	last   atomic.Int64
	values sync.Map
}

func (t *table[T]) add(value *T) int64 {
	id := t.last.Add(1)
	t.values.Store(id, value)
	return id
}

func (t *table[T]) get(id int64) *T {
	value, _ := t.values.Load(id)
	found, _ := value.(*T)
	return found
}

var (
	groups table[bridge.Group]
	tasks  table[bridge.Task]
)

// write puts as much of text as fits in a buffer, and returns how much that is.
func write(text string, buffer *byte, size int64) int64 {
	return int64(copy(unsafe.Slice(buffer, size), text))
}

//export goccl_lookup
func goccl_lookup(name *C.char) int64 { return int64(bridge.Lookup(C.GoString(name))) }

// goccl_open takes a bridge.Spec as JSON. It returns the group, or 0 if it cannot read that.
//
//export goccl_open
func goccl_open(text *C.char) int64 {
	var spec bridge.Spec
	if json.Unmarshal([]byte(C.GoString(text)), &spec) != nil {
		return 0
	}
	return groups.add(bridge.Open(spec))
}

//export goccl_address
func goccl_address(group int64, buffer *byte, size int64) int64 {
	if g := groups.get(group); g != nil {
		return write(g.Address(), buffer, size)
	}
	return 0
}

//export goccl_tell
func goccl_tell(group int64, address *C.char) {
	if g := groups.get(group); g != nil {
		g.Tell(C.GoString(address))
	}
}

//export goccl_set_timeout
func goccl_set_timeout(group, ms int64) {
	if g := groups.get(group); g != nil {
		g.SetTimeout(time.Duration(ms) * time.Millisecond)
	}
}

//export goccl_abort
func goccl_abort(group int64, reason *C.char) {
	if g := groups.get(group); g != nil {
		g.Abort(C.GoString(reason))
	}
}

//export goccl_close
func goccl_close(group int64) {
	if g := groups.get(group); g != nil {
		g.Close()
		groups.values.Delete(group)
	}
}

// goccl_submit returns a task, which goccl_release must be given, or 0 if the call has succeeded already.
//
//export goccl_submit
func goccl_submit(group int64, words *int64, count, mayBlock int64) int64 {
	g := groups.get(group)
	if g == nil {
		return tasks.add(bridge.Failed(bridge.ErrDestroyed))
	}
	t := g.Submit(unsafe.Slice(words, count), mayBlock != 0)
	if ended, err := t.Wait(0); ended && err == nil {
		return 0
	}
	return tasks.add(t)
}

// goccl_wait waits up to so many microseconds. It returns 1 if the task has succeeded, -1 if it has failed, and else 0.
//
//export goccl_wait
func goccl_wait(task, microseconds int64) int64 {
	t := tasks.get(task)
	if t == nil {
		return 0
	}
	switch ended, err := t.Wait(time.Duration(microseconds) * time.Microsecond); {
	case !ended:
		return 0
	case err != nil:
		return -1
	}
	return 1
}

//export goccl_error
func goccl_error(task int64, buffer *byte, size int64) int64 {
	if t := tasks.get(task); t != nil {
		if _, err := t.Wait(0); err != nil {
			return write(bridge.Text(err), buffer, size)
		}
	}
	return 0
}

//export goccl_release
func goccl_release(task int64) { tasks.values.Delete(task) }
