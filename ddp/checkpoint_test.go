package ddp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

var exportTo = flag.String("export", "", "a folder in which TestExport leaves a checkpoint, for ci/training")

// tensor is a whole tensor as it should be stored.
type tensor struct {
	name    string
	dtype   ccl.DType
	data    []byte
	sharded bool
}

// sample has every type, and names that are trouble as paths or as keys. ci/checkpoint/check.py expects the same, and
// testdata/checkpoint-v1 holds sample(0), so neither may change.
func sample(generation int) []tensor {
	counting := func(t ccl.DType, n int) []byte { // 0, 1, ... 6, 0, 1 and so on, from the generation
		values := make([]float64, n)
		data := memory(n, t)
		for i := range values {
			values[i] = float64((i + generation) % 7)
			data[i*t.Size()] = byte(values[i])
		}
		if t.IsFloat() {
			return encode(t, values)
		}
		return data
	}
	var tensors []tensor
	for i, t := range []ccl.DType{
		ccl.Int8, ccl.Int16, ccl.Int32, ccl.Int64, ccl.Uint8, ccl.Uint16, ccl.Uint32, ccl.Uint64,
		ccl.Float16, ccl.BFloat16, ccl.Float32, ccl.Float64, ccl.Float8E4M3, ccl.Float8E5M2,
	} {
		tensors = append(tensors, tensor{t.String(), t, counting(t, 11), i%2 == 0})
	}
	for _, name := range []string{"../../escape", "/rooted", "__metadata__", "float32[0:4]", "a\x00\"\\\n<é>"} {
		tensors = append(tensors, tensor{name, ccl.Float32, counting(ccl.Float32, 2), true})
	}
	return append(tensors, tensor{"empty", ccl.Float32, nil, false})
}

// partsOf returns this rank's parts, over the tensors' own memory.
func partsOf(c *ccl.Comm, tensors []tensor) (parts []ddp.Part) {
	for _, t := range tensors {
		whole := ccl.SliceAs(t.data, t.dtype)
		from, to := 0, whole.Len()
		if t.sharded {
			from, to = (to*c.Rank()+c.Size()-1)/c.Size(), (to*(c.Rank()+1)+c.Size()-1)/c.Size()
		}
		parts = append(parts, ddp.Part{Name: t.name, From: from, Total: whole.Len(), Data: whole.Sub(from, to)})
	}
	return parts
}

func save(t *testing.T, ranks int, dir string, tensors []tensor) {
	t.Helper()
	onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error { return ddp.Save(ctx, c, dir, partsOf(c, tensors)) })
}

// holds loads this rank's parts, on odd ranks into device memory, and reports whether they are those of tensors.
func holds(ctx context.Context, c *ccl.Comm, dir string, tensors []tensor) (same bool, err error) {
	want := partsOf(c, tensors)
	got := slices.Clone(want)
	for i, p := range want {
		if got[i].Data = ccl.SliceAs(memory(p.Data.Len(), p.Data.DType()), p.Data.DType()); c.Rank()%2 == 1 {
			if got[i].Data, err = c.Alloc(p.Data.Len(), p.Data.DType()); err != nil {
				return false, err
			}
		}
	}
	err, same = ddp.Load(ctx, c, dir, got), true
	for i, p := range want {
		data := memory(p.Data.Len(), p.Data.DType())
		err = errors.Join(err, c.Copy(ctx, ccl.SliceAs(data, p.Data.DType()), got[i].Data))
		same = same && bytes.Equal(data, p.Data.Bytes())
	}
	return same, err
}

func assertHolds(t *testing.T, ranks int, dir string, tensors []tensor) {
	t.Helper()
	onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
		same, err := holds(ctx, c, dir, tensors)
		assert.True(t, same, "rank %d of %d", c.Rank(), ranks)
		return err
	})
}

func names(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func TestCheckpointsLoadOnAnyRanks(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "new", "folder")
	for generation, writers := range []int{4, 1, 3} {
		save(t, writers, dir, sample(generation))
		for _, readers := range []int{1, 2, 5, 13} {
			assertHolds(t, readers, dir, sample(generation))
		}
		assert.Len(t, names(t, dir), writers+1+min(generation, 1))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "shard-of-mine.safetensors"), nil, 0o600))
	}
	assert.Equal(t, []string{"new"}, names(t, root))
}

// saveFromDevice takes a checkpoint from device memory, and loads it.
func saveFromDevice(ctx context.Context, t *testing.T, c *ccl.Comm, dir string) error {
	parts := partsOf(c, sample(0))
	for i, p := range parts {
		var err error
		if parts[i].Data, err = c.Alloc(p.Data.Len(), p.Data.DType()); err != nil {
			return err
		}
		assert.NoError(t, c.Copy(ctx, parts[i].Data, p.Data))
	}
	if err := ddp.Save(ctx, c, dir, parts); err != nil {
		return err
	}
	same, err := holds(ctx, c, dir, sample(0))
	assert.True(t, same)
	return err
}

func TestSaveFromDevice(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error { return saveFromDevice(ctx, t, c, dir) })
}

func TestTensorsAcrossBlocks(t *testing.T) {
	var tensors []tensor
	for i, n := range []int{9<<20 + 8, 24, 3 << 20, 3 << 20} {
		tensors = append(tensors, tensor{fmt.Sprint(i), ccl.Float64, memory(n/8, ccl.Float64), i == 0})
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(tensors[i].data)
	}
	dir, tensors := t.TempDir(), append(tensors, sample(0)[0])
	save(t, 2, dir, tensors)
	assertHolds(t, 3, dir, tensors)

	// What both ranks hold is written once, and they share the writing.
	for _, name := range names(t, dir)[1:] {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.InDelta(t, 15<<19, info.Size(), 1024)
	}
	last := filepath.Join(dir, names(t, dir)[2])
	data, err := os.ReadFile(last)
	require.NoError(t, err)
	data[len(data)-1]++
	require.NoError(t, os.WriteFile(last, data, 0o600))
	assertDamaged(t, 3, dir, last)
}

func TestVersion1StillLoads(t *testing.T) {
	for _, ranks := range []int{1, 2, 3} {
		assertHolds(t, ranks, "testdata/checkpoint-v1", sample(0))
	}
}

func TestExport(t *testing.T) {
	if *exportTo == "" {
		t.Skip("it needs -export")
	}
	save(t, 3, *exportTo, sample(0))
}

// assertDamaged asks for one element only, since damage anywhere must show.
func assertDamaged(t *testing.T, ranks int, dir, text string) {
	t.Helper()
	onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
		kept := []int8{42}
		err := ddp.Load(ctx, c, dir, []ddp.Part{{Name: "int8", Total: 11, Data: ccl.Slice(kept)}})
		refused(t, err, ddp.ErrCheckpoint, text)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, []int8{42}, kept)
		return c.Barrier(ctx)
	})
}

func TestDamageNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/checkpoint-v1")))
	for _, name := range names(t, dir) {
		path := filepath.Join(dir, name)
		whole, err := os.ReadFile(path)
		require.NoError(t, err)
		versions := [][]byte{nil, whole[:7], whole[:len(whole)-1], append(slices.Clone(whole), 0)}
		for at := len(whole) - 1; at >= 0; at -= len(whole) / 23 {
			altered := slices.Clone(whole)
			altered[at] ^= 1
			versions = append(versions, altered)
		}
		for i, data := range versions {
			require.NoError(t, os.WriteFile(path, data, 0o600))
			assertDamaged(t, 1+i%3, dir, path)
		}
		require.NoError(t, os.Remove(path))
		assertDamaged(t, 2, dir, path)
		require.NoError(t, os.Mkdir(path, 0o700))
		assertDamaged(t, 2, dir, path)
		require.NoError(t, errors.Join(os.Remove(path), os.WriteFile(path, whole, 0o600)))
	}
	assertHolds(t, 2, dir, sample(0))
}

func TestOtherManifests(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/checkpoint-v1")))
	path := filepath.Join(dir, "manifest.json")
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	var outer struct{ Contents json.RawMessage }
	require.NoError(t, json.Unmarshal(whole, &outer))
	resigned := func(old, text string) string {
		contents := strings.Replace(string(outer.Contents), old, text, 1)
		return fmt.Sprintf(`{"format":"ccl-checkpoint","version":1,"crc32":%d,"contents":%s}`, crc32.ChecksumIEEE([]byte(contents)), contents)
	}
	for text, want := range map[string]string{
		`{"format":"ccl-checkpoint","crc32":"none","version":2}`: "it has format version 2",
		`{"name":"my web site"}`:                                 "it is altered or no checkpoint's manifest",
		resigned(`"name":"shard-`, `"name":"../shard-`):          `"../shard-`,
		resigned(`"size":`, `"size":99999`):                      "the sizes of",
		resigned(`"file":`, `"file":9`):                          "the piece of",
		resigned(`"offset":`, `"offset":99`):                     "the piece of",
		resigned(`"dtype":"`, `"dtype":"X`):                      "the piece of",
		resigned(`"length":`, `"length":1`):                      `"../../escape" has 12 elements`,
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		assertDamaged(t, 2, dir, path+": "+want)
		before := names(t, dir)
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			refused(t, ddp.Save(ctx, c, dir, partsOf(c, sample(1))), ddp.ErrCheckpoint, path+": "+want)
			return nil
		})
		assert.Equal(t, before, names(t, dir))
	}

	var laidOut bytes.Buffer
	require.NoError(t, json.Indent(&laidOut, whole, "", "\t"))
	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(laidOut.Bytes(), []byte("\n"), []byte("\r\n")), 0o600))
	assertHolds(t, 2, dir, sample(0))
}

func TestSaveRefusesBadParts(t *testing.T) {
	part := func(name string, from, total int, data ...float32) ddp.Part {
		return ddp.Part{Name: name, From: from, Total: total, Data: ccl.Slice(data)}
	}
	dir := filepath.Join(t.TempDir(), "never")
	for want, test := range map[string]struct {
		part ddp.Part // of rank 1
		kind error
	}{
		`no rank has element 2 of "w"`:                            {part("w", 3, 4, 1), ccl.ErrInvalid},
		`no rank has element 3 of "w"`:                            {part("w", 2, 4, 1), ccl.ErrInvalid},
		`elements 0 to 2 of "w", and rank 1 has 1 to 4`:           {part("w", 1, 4, 2, 3, 4), ccl.ErrInvalid},
		`ranks 0 and 1 hold different values for elements 0 to 2`: {part("w", 0, 4, 1, 3), ccl.ErrMismatch},
		`"w" has 4 elements on rank 0, but 5 on rank 1`:           {part("w", 2, 5, 1, 1, 1), ccl.ErrMismatch},
		`"w" is float32 on rank 0, but int32 on rank 1`:           {ddp.Part{Name: "w", From: 2, Total: 4, Data: ccl.Slice([]int32{1, 2})}, ccl.ErrMismatch},
		`on rank 1, a part of "w" has 2 elements from index 3`:    {part("w", 3, 4, 1, 1), ccl.ErrInvalid},
		`from index -1`:                          {part("w", -1, 4, 1), ccl.ErrInvalid},
		`on rank 1, part 0 is named ""`:          {part("", 0, 1, 1), ccl.ErrInvalid},
		`is named "\xff"`:                        {part("\xff", 0, 1, 1), ccl.ErrInvalid},
		`on rank 1, the data of "w" is unusable`: {ddp.Part{Name: "w", Total: 4, Data: ccl.Slice([]float32{1}).Sub(0, 2)}, ccl.ErrInvalid},
	} {
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			refused(t, ddp.Save(ctx, c, dir, []ddp.Part{[]ddp.Part{part("w", 0, 4, 1, 2), test.part}[c.Rank()]}), test.kind, want)
			refused(t, ddp.Save(ctx, c, dir, []ddp.Part{part("w", 0, 1, 1), part("w", 0, 1, 2)}), ccl.ErrInvalid, `rank 0 lists elements 0 to 1 of "w" twice`)
			refused(t, ddp.Save(ctx, c, dir, nil), ccl.ErrInvalid, "no rank has any parts")
			refused(t, ddp.Save(ctx, c, "", nil), ccl.ErrInvalid, "name is empty")
			return nil
		})
	}
	assert.NoDirExists(t, dir)
}

func TestLoadRefusesWhatIsNotThere(t *testing.T) {
	const dir = "testdata/checkpoint-v1"
	empty := t.TempDir()
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		kept := []int8{42}
		load := func(dir string, second ddp.Part) error {
			return ddp.Load(ctx, c, dir, []ddp.Part{{Name: "int8", Total: 11, Data: ccl.Slice(kept)}, second}[:1+c.Rank()])
		}
		refused(t, load(dir, ddp.Part{Name: "other"}), ccl.ErrInvalid, `on rank 1, the checkpoint in testdata/checkpoint-v1 has no tensor "other"`)
		refused(t, load(dir, ddp.Part{Name: "int8", Total: 12}), ccl.ErrInvalid, `"int8" has 11 elements`)
		refused(t, load(dir, ddp.Part{Name: "int8", Total: 11, Data: ccl.Slice([]uint8{0})}), ccl.ErrInvalid, "but its part is uint8")
		fine := ddp.Part{Name: "empty"}
		refused(t, load(empty, fine), fs.ErrNotExist, "there is no checkpoint")
		refused(t, load(filepath.Join(empty, "absent"), fine), fs.ErrNotExist, "there is no checkpoint")
		err := load([]string{empty, dir}[c.Rank()], fine)
		refused(t, err, ccl.ErrMismatch, "is missing on rank 0")
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, []int8{42}, kept)
		return nil
	})
}

func TestSaveNeedsASharedFolder(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	save(t, 1, dirs[0], sample(0))
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		refused(t, ddp.Save(ctx, c, dirs[c.Rank()], partsOf(c, sample(1))), ddp.ErrCheckpoint, "on rank 1, the folder must be one that all ranks share")
		return nil
	})
	assertHolds(t, 2, dirs[0], sample(0))
	assert.Len(t, names(t, dirs[0]), 2)
	assert.Empty(t, names(t, dirs[1]))
}
