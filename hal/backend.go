// Package hal is the hardware abstraction layer of ccl: the vocabulary of collective operations and the
// interfaces that a backend implements.
//
// A backend translates valid requests into its library's calls. Checking arguments, composing what the library
// lacks, staging Go slices, comparing calls between ranks, timeouts and finding dead peers all happen above it.
// The interfaces here never gain methods; new abilities arrive as new optional interfaces or struct fields.
package hal

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"
)

// Backend is one collective library. Its methods may be called from several goroutines.
type Backend interface {
	// Name is the lower-case name that GOCCL_BACKEND selects.
	Name() string

	// Probe loads the library and looks for devices, without talking to other ranks. If the backend cannot run,
	// the error wraps ErrUnavailable and says what was tried, and Info still holds what was found.
	Probe(s Settings) (Info, error)

	// Open connects one rank. Every rank of cfg.Group calls it at the same time, after Probe has succeeded.
	// It returns when ctx ends, and leaves nothing behind when it fails.
	Open(ctx context.Context, cfg Config) (Conn, error)
}

// Settings are the user's choices that concern a backend. An empty string is no choice.
type Settings struct {
	Library       string        // path of the library to load
	Product       string        // a product of package caps, in place of the detected one
	Release       string        // its release
	Mode          string        // HCCL's expansion mode
	Deterministic bool          // HCCL's deterministic computing
	Workload      string        // "inference" or "training"
	Scope         string        // "server", "supernode" or "cluster"
	BufferSize    int           // bytes in the library's own buffer for one communicator; 0 is the library's default
	AbortDevice   bool          // a library that can only abort a whole device may do so under other communicators
	Timeout       time.Duration // the limit on one call; 0 is none. The caller enforces it.
	Logger        *slog.Logger  // never nil
}

// Info is what Probe found.
type Info struct {
	Library string       // the path of the loaded library
	Version string       // the library's version
	Product string       // the product of package caps, or empty if no rules apply
	Release string       // the release whose rules apply
	Devices []DeviceInfo // by ordinal; empty for a backend that runs on the host

	// NoAbort is true if the devices cannot stop unfinished work, so that their Conns are no Aborters.
	NoAbort bool
	// OneRankPerProcess is true if Open refuses ranks that share a process.
	OneRankPerProcess bool
}

// DeviceInfo describes one accelerator.
type DeviceInfo struct {
	Name  string
	BusID string // PCI address such as 0000:3b:00.0, if known
}

// Config is what Open needs to connect one rank.
type Config struct {
	Settings
	Group  Group
	Device Device // from the backend's OpenDevice; nil if it is no Accelerator
	// World is true for the communicator that the launcher's ranks form, and false for those derived from it.
	World bool
	// Name is for the library's logs. It is equal on all ranks, has at most 100 bytes, and is never empty.
	Name string
	// Break breaks the communicator with cause, unless it is broken already, and returns once the other ranks accept
	// no more results from it. An aborted kernel may let its peers complete on bad data, so a backend calls Break
	// before any abort that Aborter.Abort or Close did not ask for. It may be called from any goroutine, also inside
	// the Conn's methods and after Close, and takes at most a few seconds.
	Break func(cause error)
}

// Group is the set of ranks of one communicator, already in touch with each other. ccl implements it.
// The methods that take a context are collective: all ranks call them, in the same order.
type Group interface {
	Rank() int
	Size() int
	// Hosts gives each rank's host, numbered from 0 in order of first appearance. Do not change it.
	Hosts() []int
	// Addr is this rank's address on the interface in use. A library that listens should listen only there.
	Addr() netip.Addr
	// Exchange gives every rank the bytes of every rank, at most 64 KiB each. It is meant for setting up.
	Exchange(ctx context.Context, mine []byte) ([][]byte, error)
	// Connect makes a new stream to each other rank, and leaves this rank's entry nil. Both ends have proved
	// the job's secret. A stream that is not encrypted and uses one link is a *net.TCPConn with nothing read ahead, so a
	// library can take over its descriptor. The caller closes them, which never waits for a peer.
	Connect(ctx context.Context) ([]net.Conn, error)
	// Host opens a new connection of ccl's own engine, which has every operation on host memory.
	// The caller closes it.
	Host(ctx context.Context) (Conn, error)
	// Subgroup divides the group. Each rank passes the ranks of its own part, itself included, in their new order.
	// The result lives as long as the communicator.
	Subgroup(ctx context.Context, ranks []int) (Group, error)
}

// Features are the fixed properties of a Conn. All its ranks must report the same Product and Release.
type Features struct {
	// Product and Release select the rules of package caps. With no Product, Conn.Has alone decides.
	Product, Release string
	// AnyRelease is true if the Conn stands for Release and every later one, so that a call must pass the rules of each.
	AnyRelease bool
	// Streams is true if Submit queues work on a Stream and takes device memory only.
	// Otherwise it takes host memory only, ignores its stream, and may do all the work before it returns.
	Streams bool
	// SeparateBuffers is true if Dst may overlap Src only in AllReduce and Broadcast.
	// Other calls that are in place then reach Submit with this rank's own part in scratch memory.
	SeparateBuffers bool
	// Complete is true if the Conn has every Op, ends each in Submit, and itself fails with ErrMismatch when
	// ranks disagree on one, Seq included. Calls then reach it directly, empty ones too.
	Complete bool
	// Overlap is true if a rank's Conns can run their batches at once without deadlock: with Streams, provided that
	// all ranks submit them in one order, and otherwise in any. Without it, the calls of a Fork take turns with the rest.
	Overlap bool
}

// Ticket identifies a submitted batch to the Conn that issued it.
type Ticket uint64

// Conn is one rank's end of a communicator.
//
// The ctx of Submit and Wait ends when the communicator breaks. They must then return promptly, after which
// they may not touch Go memory. After an error from either, only Abort and Close are called.
type Conn interface {
	Features() Features

	// Has reports whether the library has this call. t is 0 for Barrier; r is 0 unless k.Reduces.
	// Submit is given nothing else. It may be called at any time from any goroutine.
	Has(k Kind, t DType, r ReduceOp) bool

	// Submit issues ops as one batch: its sends and receives come first in the list and progress together, matched
	// per peer in list order; the collectives follow in list order. A message may wait for all the others
	// in its batches, at both ends, to complete. A batch runs after the work already on
	// stream and after earlier batches, whichever streams they used. An empty batch only marks that place.
	// Submit keeps neither ops nor its slices, and is never called twice at once on one Device.
	Submit(ctx context.Context, stream Stream, ops []Op) (Ticket, error)

	// Wait returns when the batch and all earlier ones have completed, or one has failed.
	// Not every Ticket is waited for, and Wait may run beside Submit and another Wait.
	Wait(ctx context.Context, t Ticket) error

	// Close releases the Conn without needing any peer. No other method is running. It fails if the device may
	// still be using memory from an unfinished batch; that memory is then kept, and Close may be called again.
	Close() error
}

// Aborter is a Conn that can stop its unfinished batches.
type Aborter interface {
	// Abort is called at most once, after the communicator broke and Submit and Wait returned, and before Close.
	// By then the other ranks accept no more results from the communicator.
	Abort() error
}

// Splitter is a Conn whose library derives communicators itself. Without it, Split calls Open again.
type Splitter interface {
	// Split is called by every rank. members lists the parent's ranks that form this rank's child, in their new
	// order, and cfg describes that child. A rank that joins none passes nil members and gets a nil Conn.
	// Returning errors.ErrUnsupported, on all ranks, leaves the work to Open.
	Split(ctx context.Context, members []int, cfg Config) (Conn, error)
}
