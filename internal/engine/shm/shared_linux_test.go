package shm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/internal/engine/cgroup"
)

// sharing returns the heaps of the first n of a new file's users.
func sharing(t *testing.T, n, users int) (heaps []*Heap) {
	file, err := Create()
	require.NoError(t, err)
	defer file.Close()
	for user := range n {
		fd, err := unix.FcntlInt(uintptr(file.fd), unix.F_DUPFD_CLOEXEC, 0)
		require.NoError(t, err)
		h := new(Heap)
		require.NoError(t, h.Share(&File{fd: fd, size: file.size}, user, users))
		t.Cleanup(func() { assert.NoError(t, h.Close()) })
		heaps = append(heaps, h)
	}
	return heaps
}

// alloc returns memory that is freed when the test ends.
func alloc(t *testing.T, h *Heap, size int) []byte {
	b, err := h.Alloc(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, h.Free(address(b))) })
	return b
}

// backed returns the bytes of memory that the heap's file holds.
func backed(t *testing.T, h *Heap) int {
	var stat unix.Stat_t
	assert.NoError(t, unix.Fstat(h.shared.file.fd, &stat))
	return int(stat.Blocks * 512)
}

// mappings returns the number and the bytes of this process's mappings of Files.
func mappings(t *testing.T) (count, size int) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "memfd:goccl") {
			var from, to int
			_, err := fmt.Sscanf(line, "%x-%x", &from, &to)
			require.NoError(t, err)
			count, size = count+1, size+to-from
		}
	}
	return count, size
}

func limit(t *testing.T, resource int, to uint64) {
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(resource, &old))
	require.NoError(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: min(to, old.Max), Max: old.Max}))
	t.Cleanup(func() { assert.NoError(t, unix.Setrlimit(resource, &old)) })
}

func TestSharedHeap(t *testing.T) {
	h := sharing(t, 1, 2)[0]
	before := backed(t, h)
	checkHeap(t, h)
	assert.Equal(t, before, backed(t, h))
}

func TestManyAllocationsTakeFewMappings(t *testing.T) {
	h := sharing(t, 1, 2)[0]
	for range 20_000 {
		alloc(t, h, 64)
	}
	count, _ := mappings(t)
	assert.Less(t, count, 100)
}

// readFirst returns the first byte of b, as another rank sees it.
func readFirst(t *testing.T, from *Heap, b []byte, to *Views) byte {
	ref, ok := from.Locate(b)
	require.True(t, ok)
	seen, err := to.Get(0, ref)
	require.NoError(t, err)
	defer to.Release()
	return seen[0]
}

func TestViewsOfFreedMemoryAreGivenUp(t *testing.T) {
	for _, c := range []struct{ size, steps, communicators int }{{16 << 20, 100, 1}, {16 << 20, 100, 40}, {1, 2 * maxViews, 40}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			heaps := sharing(t, 2, 2)
			views := make([]Views, c.communicators)
			for i := range views {
				views[i] = heaps[1].Views()
			}
			kept := alloc(t, heaps[0], 1<<20)
			ref, _ := heaps[0].Locate(kept)
			holder := heaps[1].Views()
			held, err := holder.Get(0, ref)
			require.NoError(t, err)
			defer holder.Release()

			for step := range c.steps {
				b, err := heaps[0].Alloc(c.size)
				require.NoError(t, err)
				b[0] = byte(step)
				require.Equal(t, byte(step), readFirst(t, heaps[0], b, &views[step%len(views)]))
				require.NoError(t, heaps[0].Free(address(b)))
			}
			count, size := mappings(t)
			assert.Less(t, count, maxViews+10)
			assert.Less(t, size, spareViewBytes+c.size+4<<20)
			kept[0] = 7
			assert.Equal(t, byte(7), held[0], "a view in use stays")
		})
	}
}

func TestViewsOfLiveMemoryStay(t *testing.T) {
	heaps := sharing(t, 2, 2)
	views := heaps[1].Views()
	for range 4 {
		readFirst(t, heaps[0], alloc(t, heaps[0], spareViewBytes), &views)
	}
	assert.Equal(t, 4, heaps[1].shared.views.recent.Len())
}

// under puts the process under these limits until the test ends.
func under(t *testing.T, l cgroup.Limits) {
	limits = func() cgroup.Limits { return l }
	t.Cleanup(func() { limits = cgroup.Current })
}

func TestRanksOfACgroupShareItsLimit(t *testing.T) {
	in := func(group uint64) { under(t, cgroup.Limits{WithSwap: cgroup.Limit{Amount: 10 << 20, Group: group}}) }
	heaps := sharing(t, 3, 3)
	in(1)
	alloc(t, heaps[0], 6<<20)
	_, err := heaps[1].Alloc(6 << 20)
	require.ErrorContains(t, err, "its cgroup allows 10485760")
	alloc(t, heaps[1], 4<<20)
	in(2)
	alloc(t, heaps[2], 10<<20)
}

func TestRanksOfAHostShareItsMemory(t *testing.T) {
	under(t, cgroup.Limits{})
	ram, swap := HostMemory()
	most := int((ram + swap) / 5 * 3)
	for name, heaps := range map[string][]*Heap{"processes": sharing(t, 2, 2), "goroutines": {{}, {}}} {
		b, err := heaps[0].Alloc(most)
		require.NoError(t, err, name)
		_, err = heaps[1].Alloc(most)
		require.ErrorContains(t, err, "out of memory", name)
		require.NoError(t, heaps[0].Free(address(b)), name)
		b, err = heaps[1].Alloc(most)
		require.NoError(t, err, name)
		require.NoError(t, heaps[1].Free(address(b)), name)
	}
}

func TestLimitOnFileSize(t *testing.T) {
	limit(t, unix.RLIMIT_FSIZE, minFileSize)
	heaps := sharing(t, 2, 2)
	views := heaps[1].Views()
	b := alloc(t, heaps[0], minFileSize/8)
	b[0] = 7
	assert.Equal(t, byte(7), readFirst(t, heaps[0], b, &views))

	_, shared := heaps[0].Locate(alloc(t, heaps[0], minFileSize/4))
	assert.False(t, shared, "past its range, a heap is private")
	_, ok := heaps[0].Reserve(minFileSize / 4)
	assert.False(t, ok)

	limit(t, unix.RLIMIT_FSIZE, minFileSize-1)
	_, err := Create()
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestLackOfDescriptorsIsNoLackOfSupport(t *testing.T) {
	limit(t, unix.RLIMIT_NOFILE, 0)
	_, err := Create()
	require.ErrorIs(t, err, unix.EMFILE)
	assert.NotErrorIs(t, err, errors.ErrUnsupported)
}

const childBytes = 4 << 20

// TestMain lets the test binary be user 1 of 3: it fills an allocation and a segment, says where they are, and waits.
func TestMain(m *testing.M) {
	if os.Getenv("SHM_TEST_CHILD") == "" {
		os.Exit(m.Run())
	}
	h := new(Heap)
	err := h.Share(&File{fd: 3, size: maxFileSize}, 1, 3)
	b, errAlloc := h.Alloc(childBytes)
	offset, _ := h.Reserve(childBytes)
	segment, errAttach := h.Attach(offset, childBytes)
	if err := errors.Join(err, errAlloc, errAttach); err != nil {
		panic(err)
	}
	copy(b, bytes.Repeat([]byte{1}, childBytes))
	copy(segment.Data, b)
	ref, _ := h.Locate(b)
	fmt.Println(ref.Block, offset)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestMemoryOfAKilledProcessIsReturned(t *testing.T) {
	h := sharing(t, 1, 3)[0]
	fd, err := unix.FcntlInt(uintptr(h.shared.file.fd), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "shared")
	defer file.Close()
	child := exec.CommandContext(t.Context(), "/proc/self/exe")
	child.Env, child.ExtraFiles, child.Stderr = append(os.Environ(), "SHM_TEST_CHILD=1"), []*os.File{file}, os.Stderr
	_, err = child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var block, offset int64
	_, err = fmt.Fscan(out, &block, &offset)
	require.NoError(t, err)

	left, err := h.Attach(offset, childBytes)
	require.NoError(t, err)
	require.NoError(t, left.Detach())
	views := h.Views()
	seen, err := views.Get(5, Ref{block, childBytes, 0, childBytes})
	require.NoError(t, err)
	defer views.Release()

	require.NoError(t, child.Process.Signal(unix.SIGSTOP))
	require.NoError(t, h.shared.collect(true))
	assert.GreaterOrEqual(t, backed(t, h), 2*childBytes, "a frozen process may wake")
	assert.Equal(t, byte(1), seen[0])
	_, found := views.Gone()
	assert.False(t, found)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.Eventually(t, func() bool { return backed(t, h) < childBytes }, time.Minute, 10*time.Millisecond)
	rank, found := views.Gone()
	assert.True(t, found)
	assert.Equal(t, 5, rank)
}

func TestSegmentOutlastsTheRankThatReservedIt(t *testing.T) {
	heaps := sharing(t, 2, 2)
	offset, _ := heaps[0].Reserve(1 << 20)
	segment, err := heaps[1].Attach(offset, 1<<20)
	require.NoError(t, err)
	before := backed(t, heaps[1])
	segment.Data[0] = 7

	require.NoError(t, heaps[0].Close())
	require.NoError(t, heaps[1].shared.collect(true))
	assert.Equal(t, byte(7), segment.Data[0])
	require.NoError(t, segment.Detach())
	assert.Less(t, backed(t, heaps[1]), before)
}
