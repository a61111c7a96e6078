package msccl

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/engine/schedule/check"
)

// fixture returns a file of testdata, with the first occurrence of each old text replaced by the new one after it.
func fixture(t *testing.T, name string, edits ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".xml"))
	require.NoError(t, err)
	text := string(data)
	for ; len(edits) > 0; edits = edits[2:] {
		require.Contains(t, text, edits[0])
		text = strings.Replace(text, edits[0], edits[1], 1)
	}
	return text
}

// sketch writes an in-place all-reduce of one chunk between two ranks, which both have these thread blocks.
// A thread block is "CHANNEL: STEP, STEP", and a step is "TYPE SRC DST", then optionally "DEPID DEPS" and "!" for hasdep.
func sketch(blocks ...string) string {
	text := `<algo proto="LL" nchannels="2" nchunksperloop="1" ngpus="2" coll="allreduce" inplace="1">`
	for rank := range 2 {
		text += fmt.Sprintf(`<gpu id="%d" i_chunks="1" o_chunks="1" s_chunks="2">`, rank)
		for id, block := range blocks {
			channel, steps, _ := strings.Cut(block, ":")
			text += fmt.Sprintf(`<tb id="%d" send="%d" recv="%[2]d" chan="%s">`, id, 1-rank, channel)
			for i, step := range strings.Split(steps, ",") {
				w := append(strings.Fields(strings.TrimSuffix(step, "!")), "-1", "-1")
				text += fmt.Sprintf(`<step s="%d" type="%s" srcbuf="%c" srcoff="%s" dstbuf="%c" dstoff="%s" cnt="1" depid="%s" deps="%s" hasdep="%d"/>`,
					i, w[0], w[1][0], w[1][1:], w[2][0], w[2][1:], w[3], w[4], strings.Count(step, "!"))
			}
			text += "</tb>"
		}
		text += "</gpu>"
	}
	return text + "</algo>"
}

func read(text string) (*File, error) { return Read(strings.NewReader(text)) }

func TestSoundFiles(t *testing.T) {
	for name, text := range map[string]string{
		"both send first, and fold in opposite orders": sketch("0: s i0 i0, rrc i0 i0"),
		"a dependency orders two thread blocks":        sketch("0: s i0 i0 !", "0: rrc i0 i0 0 0"),
		"a later step ends the wait":                   sketch("0: s i0 i0, cpy i0 s0 !", "0: rrc i0 i0 0 0"),
		"a nop that waits for nothing is not counted":  sketch("0: nop i0 i0, s i0 i0 !", "0: rrc i0 i0 0 0"),
		"a message that comes back orders them":        sketch("0: s i0 i0", "0: r s0 s0 !", "1: s s0 s0 1 0, r s1 s1, re s0 i0"),
		"eight messages fit a connection":              sketch("0:" + strings.Repeat("s i0 i0,", 8) + strings.Repeat("r s0 s0,", 7) + "rrc i0 i0"),
	} {
		file, err := read(text)
		if assert.NoError(t, err, name) {
			assert.NoError(t, file.Disorder, name)
		}
	}
}

func TestFaultsAreNamedWithTheirPlace(t *testing.T) {
	for _, c := range []struct {
		text string
		kind error
		want string
	}{
		{sketch("0: rrc i0 i0, s i0 i0"), check.ErrDeadlock, "rank 0, thread block 0, step 0 (line 1): deadlock: it waits for a message from rank 1 on channel 0; rank 1,"},
		{sketch("0: s i0 i0", "0: rrc i0 i0 0 0"), check.ErrDeadlock, `thread block 1, step 0 (line 1): deadlock: it waits for step 0 of thread block 0, but no step from there on has hasdep="1"`},
		{sketch("0: nop i0 i0, s i0 i0 !", "0: rrc i0 i0 0 1"), check.ErrDeadlock, "it waits for step 1 of thread block 0"},
		{sketch("0: s i0 i0 1 0 !", "0: rrc i0 i0 0 0 !"), check.ErrDeadlock, "it waits for step 0 of thread block 1; rank 0, thread block 1, step 0"},
		{sketch("0: s i0 i0, rrc i0 i0, r s0 s0"), check.ErrDeadlock, "step 2 (line 1): deadlock: it waits for a message from rank 1 on channel 0; rank 1"},
		{sketch("0: s i0 i0", "1: rrc i0 i0"), check.ErrDeadlock, "on channel 1, but that rank has no step left"},
		{sketch("0: s i0 i0, rrc i0 i0, s i0 i0"), check.ErrDeadlock, "step 2 (line 1): deadlock: rank 1 never receives"},
		{sketch("0:" + strings.Repeat("s i0 i0,", 9) + strings.Repeat("r s0 s0,", 8) + "rrc i0 i0"), check.ErrDeadlock, "step 8 (line 1): deadlock: it waits for rank 1 to take one of the 8"},
		{sketch("0: s i0 i0", "0: rrc i0 i0"), ErrRace, "rank 0, thread block 1, step 0 (line 1): race: it and rank 0, thread block 0, step 0 (line 1) both use i[0]"},
		{sketch("0: s i0 i0", "0: rrc o0 o0"), ErrRace, "both use o[0]"},
		{sketch("0: s i0 i0 !", "0: s i0 i0 0 0, r s0 s0, rrc i0 i0"), ErrRace, "also sends to rank 1 on channel 0"},
		{sketch("0: s i0 i0, rrc i0 i1"), ErrBounds, "step 1 (line 1): access out of bounds: it uses i[1] to i[1], but the length of that buffer is 1"},
		{sketch("0: s s0 s0, rrc i0 i0"), check.ErrMissing, "it reads s[0], which nothing has written"},
		{sketch("0: s i0 i0, r i0 i0"), check.ErrMissing, "rank 0, thread block 0, step 1 (line 1), the last to write the result o[0]: contribution missing: it ends without that of rank 0"},
		{sketch("0: s i0 i0, r s0 s0"), check.ErrMissing, "rank 0, where no step of any thread block writes the result o[0]"},
		{sketch("0: s i0 i0, r s0 s0, re s0 i0, re s0 i0"), check.ErrTwice, "step 3 (line 1): contribution counted twice"},
		{sketch("0: s i0 i0 !", "0: nop i0 i0 0 0, rrc i0 i0"), check.ErrMalformed, "must have a dependency itself"},
		{fixture(t, "ring", `"rrs" srcbuf="i" srcoff="2"`, `"rrs" srcbuf="i" srcoff="1"`), check.ErrMisplaced, "rank 0, thread block 0, step 1 (line 6): data in the wrong place: it folds data of chunk 1 with data of chunk 2"},
		{fixture(t, "relay", `"cpy" srcbuf="i" srcoff="0"`, `"cpy" srcbuf="i" srcoff="2"`), check.ErrMisplaced, "it ends with rank 0's chunk 2, not rank 0's chunk 0"},
		{fixture(t, "relay", `inplace="0"`, `inplace="1"`, `"cpy" srcbuf="i" srcoff="0"`, `"cpy" srcbuf="i" srcoff="2"`), ErrRace, "in place: rank 0"},
		{fixture(t, "ring", `inplace="1"`, `inplace="0"`), ErrBounds, "out of place the input is the caller's"},
		{fixture(t, "ring", `i_chunks="3"`, `i_chunks="9"`, `srcoff="0"`, `srcoff="3"`), ErrBounds, "the length of that buffer is 3"},
		{fixture(t, "gather", `cnt="2"`, `cnt="1"`), check.ErrMalformed, "its cnt is 2, but its message comes from rank 0"},
		{fixture(t, "gather", `"rcs"`, `"rrs"`, `srcbuf="i" srcoff="-1"`, `srcbuf="o" srcoff="0"`), check.ErrMalformed, "no place in allgather"},
		{fixture(t, "ring", `"rrs"`, `"ra"`), check.ErrMalformed, `step 1 (line 6): malformed schedule: type is "ra"`},
		{fixture(t, "ring", `cnt="1"`, `cnt="1_0"`), check.ErrMalformed, `cnt is "1_0"`},
		{fixture(t, "ring", `cnt="1"`, `cnt="1" cnt="2"`), check.ErrMalformed, "cnt is given twice"},
		{fixture(t, "ring", ` depid="-1"`, ``), check.ErrMalformed, "depid is missing"},
		{fixture(t, "ring", `send="1"`, `send="0"`), check.ErrMalformed, "rank 0, thread block 0 (line 4): malformed schedule: its peer is the rank itself"},
		{fixture(t, "ring", `send="1"`, `send="-1"`), check.ErrMalformed, "no peer to send to"},
		{fixture(t, "ring", `chan="0"`, `chan="1"`), check.ErrMalformed, "chan is 1"},
		{fixture(t, "ring", `<tb id="0"`, `<tb id="1"`), check.ErrMalformed, "rank 0 lacks thread block 0"},
		{fixture(t, "ring", `<gpu id="1"`, `<gpu id="0"`), check.ErrMalformed, "the second for rank 0"},
		{fixture(t, "ring", `ngpus="3"`, `ngpus="4"`), check.ErrMalformed, "rank 3 has no <gpu>"},
		{fixture(t, "ring", `"allreduce"`, `"custom"`), check.ErrMalformed, `coll is "custom"`},
		{fixture(t, "ring", `inplace="1"`, `inplace="1" maxBytes="0"`), check.ErrMalformed, "fits no call"},
		{fixture(t, "ring", "</algo>", ""), check.ErrMalformed, "unexpected EOF"},
		{fixture(t, "ring") + fixture(t, "ring"), check.ErrMalformed, "a file holds one algorithm"},
		{`<msccl_algos><load path="a.xml"/></msccl_algos>`, check.ErrMalformed, "no <algo>"},
		{"\xff\xfe<\x00a\x00", check.ErrMalformed, "save it as UTF-8"},
	} {
		_, err := read(c.text)
		assert.ErrorIs(t, err, c.kind, c.want)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestRanksThatFoldInDifferentOrdersAreProvedAndMarked(t *testing.T) {
	file, err := read(fixture(t, "disorder"))
	require.NoError(t, err)
	require.ErrorIs(t, file.Disorder, check.ErrOrder)
	assert.ErrorContains(t, file.Disorder, "rank 1, thread block 1, step 1")
}

func TestTheDialectsDifferInTheirSizes(t *testing.T) {
	for attributes, want := range map[string][2]int64{
		``:                                {0, 1<<27 - 1},
		`minBytes="010" maxBytes="0x100"`: {8, 255},
		`outofplace="0" minBytes="8" maxBytes="256"`:        {8, 256},
		`outofplace="0" minBytes="8" maxBytes="0"`:          {8, math.MaxInt64},
		`outofplace="0" minBytes="0" maxBytes="8589934592"`: {0, 1 << 33},
	} {
		file, err := read(fixture(t, "ring", `inplace="1"`, `inplace="1" `+attributes))
		require.NoError(t, err)
		assert.Equal(t, want, [2]int64{file.MinBytes, file.MaxBytes}, attributes)
	}
}

type spaces struct{}

func (spaces) Read(b []byte) (int, error) {
	b[0] = ' '
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
	return len(b), nil
}

func TestLimits(t *testing.T) {
	const wait = `<step s="0" type="nop" depid="-1"/>`
	const copies = `<step s="0" type="cpy" srcbuf="s" srcoff="0" dstbuf="s" dstoff="0" cnt="400000" depid="-1" hasdep="0"/>`
	for want, text := range map[string]string{
		"more than 262144 steps":          strings.Repeat("<step/>", maxSteps+1),
		"ngpus is 1025":                   fixture(t, "ring", `ngpus="3"`, `ngpus="1025"`),
		"nchunksperloop is 999999999999":  fixture(t, "ring", `nchunksperloop="3"`, `nchunksperloop="999999999999"`),
		"more than 1048576 chunks in all": fixture(t, "ring", `s_chunks="0"`, `s_chunks="1048570"`),
		"id is 256":                       fixture(t, "ring", `<tb id="0"`, `<tb id="256"`),
		"more than 4096 steps":            fixture(t, "ring", "</tb>", strings.Repeat(wait, maxBlockSteps)+"</tb>"),
		"move more than 1048576 chunks":   fixture(t, "ring", `s_chunks="0"`, `s_chunks="400000"`, "</tb>", strings.Repeat(copies, 3)+"</tb>"),
	} {
		_, err := read(text)
		assert.ErrorIs(t, err, ErrLimit, want)
		assert.ErrorContains(t, err, want)
	}
	_, err := Read(io.MultiReader(strings.NewReader(fixture(t, "ring")), spaces{}))
	assert.ErrorContains(t, err, "larger than 64 MiB")
}

func TestListsAreComparedByTheirMeaning(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
		return path
	}
	summary := func(paths ...string) string {
		_, summary, err := Load(strings.Join(paths, string(filepath.ListSeparator)))
		require.NoError(t, err)
		return summary
	}
	ring, pairs := write("ring.xml", fixture(t, "ring")), write("pairs.xml", fixture(t, "pairs"))
	saved := "\ufeff<?xml version='1.0' encoding='ISO-8859-1'?>\n<!-- caf\xe9 -->" + fixture(t, "ring", `name="ring"`, `name="other"`, "<tb ", `<copy i_off="0"/><tb x="" `)
	write("folder/a.XML", strings.NewReplacer("\n", "\r\n", "  ", "\t", `"`, `'`).Replace(saved))
	write("folder/b.xml", fixture(t, "pairs"))
	write("folder/._a.xml", "\x00")
	write("folder/README", "text")

	assert.Equal(t, summary(ring, pairs), summary(filepath.Join(dir, "folder"), ""))
	assert.NotEqual(t, summary(ring, pairs), summary(pairs, ring))
	assert.NotEqual(t, summary(ring), summary(write("less.xml", fixture(t, "ring", `inplace="1"`, `inplace="1" minBytes="8"`))))
	assert.Empty(t, summary(""))

	for list, want := range map[string]string{t.TempDir(): "has no file that ends in .xml", filepath.Join(dir, "none"): "none", os.DevNull: "not a regular file"} {
		_, _, err := Load(list)
		assert.ErrorContains(t, err, want)
	}
}
