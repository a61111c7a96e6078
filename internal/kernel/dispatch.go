package kernel

import (
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// table holds the addresses of assembly kernels by type and reduction, and 0 where portable Go
// does the work. Calling through func values instead would move callers' arguments to the heap.
type table [16][8]uintptr

// The columns of a table that follow the reductions.
const (
	widenColumn  = hal.Avg + 1
	narrowColumn = hal.Avg + 2
)

const (
	// maxRead bounds the bytes that one call of assembly reads, because the scheduler and the
	// garbage collector must wait for it to return.
	maxRead = 512 << 10
	// minRun is the fewest elements worth a call, and a multiple of every kernel's stride.
	minRun = 256
	// cacheLine is the alignment that stores need to bypass the cache.
	cacheLine = 64
	// minStream is the fewest bytes for which bypassing the cache is worth a fence.
	minStream = 1 << 10
)

type implementation struct {
	name    string
	kernels *table
	copying *table // for ReduceAndCopy
}

var (
	portable = implementation{"portable", new(table), new(table)}
	best     = available()[0]
)

// available lists the implementations that this CPU can run, fastest first.
func available() []implementation { return append(vectorImplementations(), portable) }

// reduce has a short path for two small sources, where the checks cost more than the arithmetic.
func (m *implementation) reduce(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int, stream bool) {
	n, size := len(dst), t.Size()
	if len(srcs) == 2 && len(srcs[0]) == n && len(srcs[1]) == n && 0 < n && n < minStream &&
		size != 0 && n&(size-1) == 0 && op <= hal.Avg && ranks > 0 {
		if code := m.kernels[t][op]; code != 0 {
			noteAccess(dst, srcs)
			call(code, &dst[0], &srcs[0], 2, 0, elements(n, size), ranks, false)
			return
		}
	}
	m.reduceAny(t, op, dst, srcs, ranks, stream)
}

func (m *implementation) reduceAny(t hal.DType, op hal.ReduceOp, dst []byte, srcs [][]byte, ranks int, stream bool) {
	size := t.Size()
	if size == 0 || op < hal.Sum || op > hal.Avg || len(srcs) == 0 || len(dst)&(size-1) != 0 || op == hal.Avg && ranks < 1 {
		panic("kernel: bad type, reduction, length or number of ranks")
	}
	for _, src := range srcs {
		if len(src) != len(dst) {
			panic("kernel: a source and the destination differ in length")
		}
	}
	code := m.kernels[t][op]
	if code == 0 || len(dst) == 0 {
		reducePortable(t, op, dst, srcs, ranks)
		return
	}
	noteAccess(dst, srcs)
	if foldsInGroups(t, len(srcs), len(dst)) {
		m.reduceInGroups(t, op, dst, srcs, ranks, stream)
	} else {
		reduceWith(code, dst, srcs, size, ranks, stream)
	}
}

// reduceWith runs the kernel at code over all of dst, whose elements have size bytes.
func reduceWith(code uintptr, dst []byte, srcs [][]byte, size, ranks int, stream bool) {
	head := 0
	stream = stream && len(dst) >= minStream && address(dst)&uintptr(size-1) == 0
	if stream {
		head = elements(int(-address(dst)%cacheLine), size)
		inRuns(code, dst, srcs, size, 0, head, ranks, false)
	}
	inRuns(code, dst, srcs, size, head, elements(len(dst), size), ranks, stream)
	if stream {
		fence()
	}
}

func (m *implementation) reduceAndCopy(t hal.DType, op hal.ReduceOp, dst, a, b []byte, ranks int, to, from []byte, stream bool) {
	const stride = 256 // bytes, a multiple of every kernel's
	done := 0
	if code := m.copying[t][op]; code != 0 && len(a) == len(dst) && len(b) == len(dst) && ranks > 0 &&
		(!stream || address(dst)%cacheLine == 0) {
		done = min(len(dst), len(to), len(from), maxRead) &^ (stride - 1)
		if operands := [][]byte{a[:done], b[:done], from[:done], to[:done]}; done > 0 {
			noteAccess(dst[:done], operands[:3])
			noteAccess(operands[3], nil)
			preemptibleCall(code, &dst[0], operands, 0, elements(done, t.Size()), ranks, stream)
			fence()
		}
	}
	m.reduce(t, op, dst[done:], [][]byte{a[done:], b[done:]}, ranks, stream)
	copy(to[done:], from[done:])
}

func (m *implementation) widen(t hal.DType, dst, src []byte) {
	n := elements(len(src), narrowSize(t))
	checkConversion(len(src) == n*t.Size() && len(dst)/4 >= n)
	if code := m.kernels[t][widenColumn]; code != 0 {
		convert(code, dst[:4*n], src, n)
	} else {
		widenPortable(t, view[float32](dst), src)
	}
}

func (m *implementation) narrow(t hal.DType, dst, src []byte) {
	n := len(src) / 4
	checkConversion(len(src) == n*4 && len(dst) >= n*narrowSize(t))
	if code := m.kernels[t][narrowColumn]; code != 0 {
		convert(code, dst[:n*t.Size()], src, n)
	} else {
		narrowPortable(t, dst, view[float32](src))
	}
}

func (m *implementation) stream(dst, src []byte) {
	n := min(len(dst), len(src))
	overlap := address(dst)-address(src) < uintptr(n) || address(src)-address(dst) < uintptr(n)
	if !canStream || n < minStream || overlap {
		copy(dst, src)
		return
	}
	m.reduce(hal.Uint8, hal.Sum, dst[:n], [][]byte{src[:n]}, 1, true)
}

func narrowSize(t hal.DType) int {
	checkConversion(t.IsFloat() && t.Size() < 4)
	return t.Size()
}

func checkConversion(ok bool) {
	if !ok {
		panic("kernel: bad type or length for a conversion")
	}
}

// elements divides by size, a power of two.
func elements(bytes, size int) int { return bytes >> (bits.TrailingZeros(uint(size)) & 3) }

func convert(code uintptr, dst, src []byte, n int) {
	srcs := [][]byte{src}
	noteAccess(dst, srcs)
	inRuns(code, dst, srcs, 4, 0, n, 1, false)
}

// inRuns takes elements [from, to), of size bytes at most, in calls of bounded length.
func inRuns(code uintptr, dst []byte, srcs [][]byte, size, from, to, ranks int, stream bool) {
	run := max(maxRead>>bits.Len(uint(size*len(srcs)-1)), minRun)
	for from < to {
		n := min(run, to-from)
		preemptibleCall(code, &dst[0], srcs, from, from+n, ranks, stream)
		from += n
	}
}

// preemptibleCall is not inlined, because its prologue is where the goroutine yields when asked to.
//
//go:noinline
func preemptibleCall(code uintptr, dst *byte, srcs [][]byte, from, to, ranks int, stream bool) {
	call(code, dst, &srcs[0], len(srcs), from, to, ranks, stream)
}
