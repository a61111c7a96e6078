package tcpstate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJudge(t *testing.T) {
	sending := sample{inFlight: true, windowOpen: true}
	for name, c := range map[string]struct {
		state         sample
		acked, resent uint64 // each second
		arrived       uint32
		want          State
	}{
		"idle":                         {want: Sound},
		"sending":                      {sending, 1000, 0, 1, Sound},
		"slow and lossy":               {sending, 10_000, 1000, 1, Sound},
		"fast behind a policer":        {sending, 10 << 20, 8 << 20, 1, Sound},
		"the peer does not read":       {sample{inFlight: true, queued: true}, 0, 1000, 1, Sound},
		"one window probe is lost":     {sample{queued: true, probes: 1}, 0, 0, 0, Sound},
		"window probes are lost":       {sample{queued: true, probes: 2}, 0, 0, 0, Stuck},
		"keep-alives are lost":         {sample{probes: 1}, 0, 0, 0, Stuck},
		"all is lost":                  {sending, 0, 1000, 0, Stuck},
		"all is lost, on an old Linux": {sample{inFlight: true}, 0, 0, 0, Stuck},
		"large packets are lost":       {sending, 0, 1000, 1, StuckOneWay},
		"only what is resent arrives":  {sending, 8000, 8000, 1, StuckOneWay},
	} {
		var h history
		var got State
		for now, i := c.state, 0; i < 10; i++ {
			now.at, now.acked, now.resent, now.arrived = now.at.Add(time.Second), now.acked+c.acked, now.resent+c.resent, now.arrived+c.arrived
			got = h.judge(now)
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestAConnectionIsSoundAsSoonAsItResumes(t *testing.T) {
	var h history
	now := sample{inFlight: true, windowOpen: true}
	for range 10 {
		now.at, now.resent = now.at.Add(time.Second), now.resent+1000
		assert.Equal(t, Stuck, h.judge(now))
	}
	now.acked = 1000
	assert.Equal(t, Sound, h.judge(now))
}
