package control

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/control/wire"
)

// FuzzLink feeds a stream to the coordinator or to another rank, which must survive it and close cleanly.
func FuzzLink(f *testing.F) {
	for kind := range kindSurvived + 2 {
		for _, toCoordinator := range []bool{false, true} {
			frame := wire.Message{Kind: kind, Rank: 1, Ranks: []int{2}, Data: []byte("x"), Parts: make([][]byte, 3)}.Encode()
			f.Add(toCoordinator, slices.Repeat(frame, maxAhead+1))
		}
	}
	f.Fuzz(func(t *testing.T, toCoordinator bool, stream []byte) {
		groups, err := Local(configs(3))
		require.NoError(t, err)
		listen(groups)
		g, peer := groups[2], 0
		if toCoordinator {
			g, peer = groups[0], 1
		}
		g.mu.Lock()
		l := g.routes[peer]
		for r := bytes.NewReader(stream); err == nil; {
			var m wire.Message
			if m, err = wire.Read(r, maxFrame); err == nil {
				err = g.handle(l, m)
			}
		}
		gone := ranksWhere(MaxSize, g.isGone)
		g.mu.Unlock()
		for _, g := range groups {
			g.discard()
		}
		for _, rank := range gone {
			require.True(t, g.isPeer(rank))
		}
	})
}

// FuzzJoinMessages checks what rank 0 makes of a hello, and the others of a welcome.
func FuzzJoinMessages(f *testing.F) {
	cfg, err := Config{}.complete()
	require.NoError(f, err)
	f.Add((&joinParams{rank: 1, size: 2, cfg: cfg}).hello().Encode())
	f.Add(wire.Message{Text: newID(), Parts: slices.Repeat([][]byte{nil, nil, nil, []byte("[::1]:1"), nil}, 2)}.Encode())
	f.Fuzz(func(t *testing.T, frame []byte) {
		m, err := wire.Read(bytes.NewReader(frame), maxFrame)
		if err != nil {
			return
		}
		if b := (&bootstrap{joinParams: &joinParams{size: 2, cfg: cfg}}); wellFormed(m) && b.check(&joiner{hello: m}) == nil {
			require.Equal(t, 1, m.Rank)
		}
		if members, endpoints, err := parseWelcome(m, 2); err == nil {
			require.Len(t, members, 2)
			require.True(t, endpoints[1].tcp.IsValid())
		}
	})
}
