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
	parts := make([][]byte, 3)
	for _, m := range slices.Concat(codec, []wire.Message{
		&faultMsg{1, fault("x")}, &leftMsg{Rank: 1}, &lostMsg{Rank: 1}, &lostMsg{Rank: 2}, &pollMsg{Questions: parts[:1]},
		&pollMsg{1, []int{0, 1, 2}, parts}, &partsMsg{parts}, &voteMsg{Step: shrinkHurry}, &voteMsg{Step: shrinkWithdraw}, &survivorsMsg{0, []int{2}},
	}) {
		if m != nil {
			f.Add(false, slices.Repeat(codec.Encode(m), maxAhead+1))
			f.Add(true, slices.Repeat(codec.Encode(m), maxAhead+1))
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
			if m, err = readMessage(r, maxFrame, g.Size()); err == nil {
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
	j := &joinParams{rank: 1, size: 2, cfg: cfg}
	f.Add(codec.Encode(j.hello()))
	f.Add(codec.Encode(&welcomeMsg{newID(), slices.Repeat([]memberMsg{{TCP: "[::1]:1"}}, 2)}))
	f.Fuzz(func(t *testing.T, frame []byte) {
		m, _ := readMessage(bytes.NewReader(frame), maxFrame, MaxSize)
		switch m := m.(type) {
		case *helloMsg:
			if m.wellFormed() && (&bootstrap{joinParams: j}).check(&joiner{hello: m}) == nil {
				require.Equal(t, 1, m.Rank)
			}
		case *welcomeMsg:
			if g, err := j.begin(newNode(cfg, loopback, 2), m, nil, nil); err == nil {
				defer g.Leave(nil)
				require.Equal(t, 2, g.Size())
				require.True(t, g.endpoints[1].tcp.IsValid())
			}
		}
	})
}
