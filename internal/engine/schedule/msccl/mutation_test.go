package msccl

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

var others = flag.String("files", "", "a folder of further files to change step by step, and to time")

// soundFiles returns the fixtures, some exported files, and the sound ones of -files.
func soundFiles(t testing.TB) map[string][]byte {
	files := map[string][]byte{}
	for _, x := range []Export{
		{Kind: hal.AllReduce, Choice: schedule.Choice{Algo: schedule.HalvingDoubling}, Layout: flat(2), Dialect: RCCL},
		{Kind: hal.Reduce, Choice: schedule.Choice{Algo: schedule.Tree}, Layout: flat(4), Root: 2, Dialect: RCCL},
		{Kind: hal.Broadcast, Choice: schedule.Choice{Algo: schedule.Ring, Chunks: 2}, Layout: flat(3), Root: 1, Dialect: MSCCL},
	} {
		data, err := x.XML()
		require.NoError(t, err)
		files["exported-"+x.Kind.String()] = data
	}
	paths, err := Expand("testdata")
	require.NoError(t, err)
	if *others != "" {
		more, err := Expand(*others)
		require.NoError(t, err)
		paths = append(paths, slices.DeleteFunc(more, func(path string) bool { _, err := Open(path); return err != nil })...)
	}
	for _, path := range paths {
		files[filepath.Base(path)], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return files
}

var (
	stepTag   = regexp.MustCompile(`<step [^>]*>`)
	attribute = regexp.MustCompile(`(\w+)="([^"]*)"`)
	located   = regexp.MustCompile(`rank \d+, (thread block \d+, step \d+|where no step of any thread block writes)`)
)

// mutations returns what may stand in place of a step's tag.
func mutations(tag []byte) [][]byte {
	all := [][]byte{nil, slices.Concat(tag, tag)}
	for _, at := range attribute.FindAllSubmatchIndex(tag, -1) {
		old := string(tag[at[4]:at[5]])
		n, _ := strconv.Atoi(old)
		values := []string{strconv.Itoa(n - 1), strconv.Itoa(n + 1)}
		switch string(tag[at[2]:at[3]]) {
		case "s":
			continue
		case "type":
			values = []string{"s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"}
		case "srcbuf", "dstbuf":
			values = []string{"i", "o", "s"}
		case "depid":
			values = append(values, "-1")
		}
		for _, value := range values {
			if value != old {
				all = append(all, slices.Concat(tag[:at[4]], []byte(value), tag[at[5]:]))
			}
		}
	}
	return all
}

// A file with one step changed is refused, with its place, unless it still computes the right result.
func TestEveryChangeOfResultIsCaught(t *testing.T) {
	const mostSteps = 40 // of one file
	for name, sound := range soundFiles(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refused, harmless := 0, 0
			try := func(parts ...[]byte) {
				data := slices.Concat(parts...)
				file, err := Read(bytes.NewReader(data))
				if err != nil {
					refused++
					require.Regexp(t, located, err.Error())
					return
				}
				harmless++
				p, err := parse(bytes.NewReader(data))
				require.NoError(t, err)
				require.NoError(t, tryOut(p, file, 6), "it was proved with %s", parts[1])
			}
			tags := stepTag.FindAllIndex(sound, -1)
			for i := 0; i < len(tags); i += 1 + len(tags)/mostSteps {
				from, to := tags[i][0], tags[i][1]
				for _, tag := range mutations(sound[from:to]) {
					try(sound[:from], tag, sound[to:])
				}
				if i+1 < len(tags) { // it changes places with the next
					next, end := tags[i+1][0], tags[i+1][1]
					try(sound[:from], sound[next:end], sound[to:next], sound[from:to], sound[end:])
				}
			}
			t.Logf("%d changes refused, %d harmless", refused, harmless)
			assert.Greater(t, refused, harmless)
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, data := range soundFiles(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		p, err := parse(bytes.NewReader(data))
		require.NoError(t, err)
		require.NoError(t, tryOut(p, file, 2))
	})
}

// BenchmarkProve reads and proves a ring of 64 ranks, which is a file of 2 MB, and the small files.
func BenchmarkProve(b *testing.B) {
	files := soundFiles(b)
	var err error
	files["ring-64"], err = Export{Kind: hal.AllReduce, Choice: schedule.Choice{Algo: schedule.Ring}, Layout: flat(64), Dialect: MSCCL}.XML()
	require.NoError(b, err)
	for name, data := range files {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, err := Read(bytes.NewReader(data))
				require.NoError(b, err)
			}
		})
	}
}
