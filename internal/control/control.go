// Package control brings the ranks of a job together and keeps them in touch.
//
// Each group is a star: every rank keeps one link to the group's coordinator, its rank 0, which passes on faults,
// losses and final messages, and decides what must be decided in one place. Two other ranks get a direct link only on
// request. A rank's related groups share one node, which owns its listeners. Data travels on connections that this
// package only makes and authenticates.
package control

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// Limits on what callers pass, and so on what is read from peers.
const (
	MaxSize     = wire.MaxRanks // ranks in a group
	MaxInfo     = 1 << 10       // bytes in Member.Info and in an answer
	MaxPayload  = wire.MaxBytes // bytes in a rank's part of an Exchange and in a final message
	maxName     = 1 << 10       // bytes in a job's name, a host's, and a setting's name or value
	maxSettings = 64
)

// DefaultHeartbeat is what a zero Config.Heartbeat stands for.
const DefaultHeartbeat = 30 * time.Second

// Member is what every rank knows about one rank.
type Member struct {
	Host    string // equal where ranks can share memory and abstract sockets
	Name    string // of that host, for people
	Node    int    // numbers the group's hosts from 0, in the order of their first ranks
	Device  int    // an ordinal
	Process string // equal within one process
	Info    []byte // that rank's Config.Info
	// WorldRank is its number in the group that Join or Local made.
	WorldRank int
}

// Setting is a value on which all ranks must agree.
type Setting struct{ Name, Value string }

// Config is one rank's settings.
type Config struct {
	// Token is the secret that every connection proves. Where it is empty, Default gives the job one. With neither it is open.
	Token   string
	Default *DefaultSecret
	// Encrypt turns on TLS between hosts, and EncryptLocal extends that to TCP within a host. An open job has neither.
	Encrypt, EncryptLocal bool

	Ifname string // interfaces to choose from, in NCCL's list grammar; empty for the one that routes to rank 0
	Ports  Ports
	// Heartbeat is the longest silence that is forgiven. A peer that is frozen or cut off for less loses nothing,
	// and one that stays so is lost within 1.4 times this. It must be equal on all ranks.
	Heartbeat time.Duration
	Logger    *slog.Logger // nil for the default
	Job       string       // ranks that differ in it belong to different jobs
	Host      string       // replaces the detected Member.Host and Member.Name
	Device    int          // Member.Device; if negative, that is the rank's place among the ranks of its host
	Info      []byte       // up to MaxInfo bytes for the other ranks
	Agree     []Setting    // must be equal on all ranks
}

// Fault is why a rank gave up.
type Fault struct {
	Key  string // the coordinator passes on only the first of the faults that have one key
	Data []byte // the caller's, of up to MaxPayload bytes
}

// Loss is how a rank died, froze or was cut off.
type Loss struct {
	Why     string
	Reacted bool // it may only have gone because of a failure: it had told of one, or had no coordinator left to tell
	// Cut, unless empty, is two ranks whose connection has failed. The rank is one of them and is alive, and Why says it all.
	Cut []int
}

// Describe words the loss of rank.
func (l Loss) Describe(rank int) string {
	if len(l.Cut) > 0 {
		return l.Why
	}
	return fmt.Sprintf("lost rank %d: %s", rank, l.Why)
}

// Handler receives a group's events, one at a time, on a goroutine of this package. Its methods must not block, and
// so must not call Leave. Each rank is reported failed at most once, and then lost or left at most once.
type Handler interface {
	// Answer answers Poll or Ask with up to MaxInfo bytes.
	Answer(asker int, question []byte) []byte
	// Failed reports that another rank called Fail.
	Failed(from int, fault []byte)
	// Lost reports a loss.
	Lost(rank int, loss Loss)
	// Left reports that another rank called Leave.
	Left(rank int, final []byte)
}

var (
	processID = sync.OnceValue(rand.Text)
	hostName  = sync.OnceValue(func() string {
		name, _ := os.Hostname() // without a name the scope still tells hosts apart
		return name
	})
	hostID = sync.OnceValue(func() string { return hostName() + socketScope() })
)

// complete checks c and fills in its defaults.
func (c Config) complete() (Config, error) {
	if c.Heartbeat == 0 {
		c.Heartbeat = DefaultHeartbeat
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	if c.Token != "" {
		c.Default = nil
	}
	if c.Host == "" {
		c.Host = hostID()
	}
	longest := max(len(c.Job), len(c.Host))
	for _, s := range c.Agree {
		longest = max(longest, len(s.Name), len(s.Value))
	}
	switch {
	case c.Heartbeat < 0:
		return c, invalid("the heartbeat time %v is negative", c.Heartbeat)
	case len(c.Info) > MaxInfo:
		return c, invalid("a rank's description is %d bytes long, and the limit is %d", len(c.Info), MaxInfo)
	case longest > maxName:
		return c, invalid("a job's name or a setting is %d bytes long, and the limit is %d", longest, maxName)
	case len(c.Agree) > maxSettings:
		return c, invalid("%d settings to agree on, and the limit is %d", len(c.Agree), maxSettings)
	}
	return c, nil
}

func (c Config) member(rank int) Member {
	m := Member{Host: c.Host, Name: c.Host, Device: c.Device, Process: processID(), Info: c.Info, WorldRank: rank}
	if c.Host == hostID() {
		m.Name = hostName()
	}
	return m
}

// place sets each member's Node, and its Device if that is negative. It returns members.
func place(members []Member) []Member {
	nodes := map[string]int{}
	var ranks []int // so far, by node
	for i := range members {
		m := &members[i]
		if _, known := nodes[m.Host]; !known {
			nodes[m.Host], ranks = len(ranks), append(ranks, 0)
		}
		if m.Node = nodes[m.Host]; m.Device < 0 {
			m.Device = ranks[m.Node]
		}
		ranks[m.Node]++
	}
	return members
}

// settings returns all that must be equal between ranks: each name, and then its value.
func (c Config) settings() []string {
	encrypt := "off"
	if c.EncryptLocal {
		encrypt = "on"
	} else if c.Encrypt {
		encrypt = "" // as it is by default
	}
	list := []string{"GOCCL_ENCRYPT", encrypt, "GOCCL_HEARTBEAT", c.Heartbeat.String()}
	for _, s := range c.Agree {
		list = append(list, s.Name, s.Value)
	}
	return list
}

// disagreement compares a rank's settings with rank 0's. It returns nil if they are equal.
func disagreement(first, other []string, rank int) *hal.PeerError {
	values := map[string][2]string{}
	var names, differences []string
	for side, settings := range [][]string{first, other} {
		for s := range slices.Chunk(settings, 2) {
			pair, seen := values[s[0]]
			if !seen {
				names = append(names, s[0])
			}
			pair[side] = s[1]
			values[s[0]] = pair
		}
	}
	for _, name := range names {
		if v := values[name]; v[0] != v[1] {
			differences = append(differences, fmt.Sprintf("%s is %q on rank 0 and %q on rank %d", name, v[0], v[1], rank))
		}
	}
	if differences == nil {
		return nil
	}
	return blame(hal.ErrMismatch, []int{rank}, "%s", strings.Join(differences, "; "))
}
