//go:build nccl && realnccl && cgo && linux

package realnccl

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// The mock finds the real NCCL's functions too, since it depends on that.
static void *find(const char *name) {
	void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
	if (!function) abort();
	return function;
}
#define FUNCTION(result, name, ...) ((result (*)(__VA_ARGS__))find(#name))

static void set(const char *list) { FUNCTION(void, mockcuda_set, const char *)(list); }
static long calls(void) { return FUNCTION(long, mockcuda_calls, void)(); }
static int has_context(int device) { return FUNCTION(int, mockcuda_has_context, int)(device); }
static int version(void) { int v = 0; FUNCTION(int, ncclGetVersion, int *)(&v); return v; }
static int warn(void) { int size; return FUNCTION(int, ncclCommCount, void *, int *)(NULL, &size); }

static uintptr_t new_stream(int device, int capturing) {
	uintptr_t stream = 0;
	FUNCTION(int, cudaSetDevice, int)(device);
	FUNCTION(int, cuStreamCreate, uintptr_t *, unsigned)(&stream, 1);
	if (capturing) FUNCTION(int, cuStreamBeginCapture_v2, uintptr_t, int)(stream, 0);
	return stream;
}

typedef struct { char bytes[128]; } unique_id;
static int new_id(unique_id *id) { return FUNCTION(int, ncclGetUniqueId, unique_id *)(id); }
static int destroy(uintptr_t comm) { return FUNCTION(int, ncclCommDestroy, uintptr_t)(comm); }

static int join(uintptr_t *comm, int size, unique_id *id, int rank) {
	FUNCTION(int, cudaSetDevice, int)(rank);
	return FUNCTION(int, ncclCommInitRank, uintptr_t *, int, unique_id, int)(comm, size, *id, rank);
}

static int all_reduce(uintptr_t comm, int device, uintptr_t stream, uintptr_t buffer, size_t count, int times) {
	enum { FLOAT32 = 7, SUM = 0 };
	__auto_type call = FUNCTION(int, ncclAllReduce, uintptr_t, uintptr_t, size_t, int, int, uintptr_t, uintptr_t);
	int result = FUNCTION(int, cudaSetDevice, int)(device);
	while (result == 0 && times-- > 0) result = call(buffer, buffer, count, FLOAT32, SUM, comm, stream);
	return result;
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// setMock applies settings of MOCKCUDA to this process, from now on.
func setMock(format string, args ...any) {
	list := C.CString(fmt.Sprintf(format, args...))
	defer C.free(unsafe.Pointer(list))
	C.set(list)
}

// libraryCalls counts the collectives and messages that this process has given to NCCL.
func libraryCalls() int { return int(C.calls()) }

func hasContext(device int) bool { return C.has_context(C.int(device)) != 0 }

// ncclVersion is 22605 for 2.26.5.
func ncclVersion() int { return int(C.version()) }

// provokeWarning makes NCCL log a warning that has provokedWarning in it.
func provokeWarning() { C.warn() }

const provokedWarning = "comm argument is NULL"

func newStream(device int) uintptr       { return uintptr(C.new_stream(C.int(device), 0)) }
func capturingStream(device int) uintptr { return uintptr(C.new_stream(C.int(device), 1)) }

func ncclError(result C.int) error {
	if result != 0 {
		return fmt.Errorf("NCCL returned %d", result)
	}
	return nil
}

type uniqueID = C.unique_id

func newUniqueID() (*uniqueID, error) {
	id := new(uniqueID)
	return id, ncclError(C.new_id(id))
}

// A plainComm is a blocking communicator as a C program has it, on the device with its rank's number.
type plainComm struct {
	handle C.uintptr_t
	rank   C.int
}

func joinPlain(id *uniqueID, rank, size int) (*plainComm, error) {
	p := &plainComm{rank: C.int(rank)}
	return p, ncclError(C.join(&p.handle, C.int(size), id, p.rank))
}

// allReduce sums count float32 in place, so many times in one loop in C.
func (p *plainComm) allReduce(stream, buffer uintptr, count, times int) error {
	return ncclError(C.all_reduce(p.handle, p.rank, C.uintptr_t(stream), C.uintptr_t(buffer), C.size_t(count), C.int(times)))
}

func (p *plainComm) close() error { return ncclError(C.destroy(p.handle)) }
