package hal

import "context"

// Accelerator is a Backend with device memory and streams. For any other, ccl's Alloc hands out host memory.
type Accelerator interface {
	Backend
	// OpenDevice prepares one device for one rank. An ordinal that does not exist is ErrUnavailable.
	// A library that can also run on the host returns a nil Device when it does, and then counts as no Accelerator.
	OpenDevice(s Settings, ordinal int) (Device, error)
}

// DeviceLocator is an Accelerator whose devices a launcher may name by their physical ids, which count all of the
// host's devices and not only those that the process sees.
type DeviceLocator interface {
	// Ordinal is called after Probe. A device that the process does not see is ErrUnavailable.
	Ordinal(s Settings, physical int) (int, error)
}

// Stream is a vendor's stream handle. The zero Stream is the vendor's default stream, or a stand-in for it.
type Stream uintptr

// Device is one rank's use of an accelerator, shared by its related communicators.
// Its methods may be called from any goroutine, at the same time. Sizes are positive, in bytes.
type Device interface {
	// Alloc returns zeroed device memory, ready for use on any stream.
	Alloc(size int) (uintptr, error)
	// Free releases memory from Alloc that no queued work uses.
	Free(addr uintptr) error

	// AllocPinned returns host memory, outside the Go heap, that Copy can use.
	AllocPinned(size int) ([]byte, error)
	FreePinned(b []byte) error

	// NewStream returns a stream that runs independently of all others.
	NewStream() (Stream, error)
	FreeStream(s Stream) error

	// Copy queues a copy between two runs of equal size, each in device or pinned memory, one at least on the device.
	Copy(s Stream, dst, src Mem) error
	// Sync returns when the work queued on s has completed, or ctx has ended.
	Sync(ctx context.Context, s Stream) error

	// Close is called last, after every Conn has closed and all memory and streams were released.
	Close() error
}

// StreamChecker is a Device that cannot work on every stream that a caller may name.
type StreamChecker interface {
	// CheckStream returns an error that wraps ErrInvalid if Submit must not be given s, such as a stream that is
	// capturing a graph. It is called before every Enqueue is admitted, so it allocates nothing for a good stream.
	CheckStream(s Stream) error
}
