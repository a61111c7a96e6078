package hal

import "unsafe"

// Kind names an operation. Its zero value is no operation.
type Kind uint8

// The operations. All but Send and Recv are collectives: every rank takes part.
const (
	AllReduce Kind = iota + 1
	Reduce
	Broadcast
	AllGather
	AllGatherV
	ReduceScatter
	ReduceScatterV
	Gather
	Scatter
	AllToAll
	AllToAllV
	AllToAllVC
	Send
	Recv
	Barrier
)

var kindNames = []string{
	"allreduce", "reduce", "broadcast", "allgather", "allgatherv", "reducescatter", "reducescatterv",
	"gather", "scatter", "alltoall", "alltoallv", "alltoallvc", "send", "recv", "barrier",
}

// Kinds lists every operation.
func Kinds() []Kind { return enumerate[Kind](kindNames) }

// ParseKind reads an operation's name in any letter case, also with separators (all_reduce).
func ParseKind(name string) (Kind, error) {
	return parse("collective", name, kindNames, map[string]Kind{"bcast": Broadcast, "receive": Recv})
}

// String returns the lower-case name, such as "allreduce".
func (k Kind) String() string { return nameOf("Kind", k, kindNames) }

// Reduces reports whether the operation takes a ReduceOp.
func (k Kind) Reduces() bool {
	return k == AllReduce || k == Reduce || k == ReduceScatter || k == ReduceScatterV
}

// Rooted reports whether the operation has a root.
func (k Kind) Rooted() bool { return k == Reduce || k == Broadcast || k == Gather || k == Scatter }

// PointToPoint reports whether the operation is Send or Recv.
func (k Kind) PointToPoint() bool { return k == Send || k == Recv }

// Mem is a run of bytes in host or device memory. Its zero value is empty.
//
// A Go slice or pinned memory has only Ptr. An accelerator's memory has only Addr.
// The "device" memory of a backend that is no Accelerator has both.
type Mem struct {
	Ptr  unsafe.Pointer // the first byte, if the host can address it
	Addr uintptr        // its device address, if it has one
	Size int            // bytes
}

// HostMem describes b.
func HostMem(b []byte) Mem {
	if len(b) == 0 {
		return Mem{}
	}
	return Mem{Ptr: unsafe.Pointer(&b[0]), Size: len(b)}
}

// Bytes returns the memory as a slice, or nil if the host cannot address it.
func (m Mem) Bytes() []byte {
	if m.Ptr == nil {
		return nil
	}
	return unsafe.Slice((*byte)(m.Ptr), m.Size)
}

// Slice returns bytes [from, to) of m. Like a slice expression, it panics if they are out of range.
func (m Mem) Slice(from, to int) Mem {
	if from < 0 || to < from || to > m.Size {
		panic("hal: Mem.Slice out of range")
	}
	if from == to {
		return Mem{}
	}
	if m.Ptr != nil {
		m.Ptr = unsafe.Add(m.Ptr, from)
	}
	if m.Addr != 0 {
		m.Addr += uintptr(from)
	}
	m.Size = to - from
	return m
}

// Op is one operation as one rank sees it. It has been checked: lengths are exact, ranks are in range,
// and Dst overlaps Src only in the in-place form of its Kind. With n ranks and c = Count, in elements:
//
//	Kind            Src             Dst             In place when
//	AllReduce       c               c               Dst is Src
//	Reduce          c               c on the root   Dst is Src
//	Broadcast       c               c               always: Dst is Src on every rank
//	AllGather       c               n*c             Src is this rank's part of Dst
//	Gather          c               n*c on the root Src is the root's part of Dst
//	ReduceScatter   n*c             c               Dst is this rank's part of Src
//	Scatter         n*c on the root c               Dst is the root's part of Src
//	AllToAll        n*c             n*c             never
//	AllGatherV      DstCounts[rank] sum(DstCounts)  as AllGather; c is the sum
//	ReduceScatterV  sum(SrcCounts)  SrcCounts[rank] as ReduceScatter; c is the sum
//	AllToAllV       sum(SrcCounts)  sum(DstCounts)  never; c is 0
//	AllToAllVC      sum(SrcCounts)  sum(DstCounts)  never; c is the sum of Matrix
//	Send            c               none
//	Recv            none            c
//	Barrier         none            none
//
// Parts are packed in rank order. A buffer that only the root has is empty elsewhere. Any buffer may be empty.
type Op struct {
	Kind   Kind
	DType  DType    // 0 for Barrier, and where the caller gave only zero Buffers and so no type
	Reduce ReduceOp // 0 unless Kind.Reduces
	Seq    uint32   // a collective's place in the communicator's sequence; it wraps
	Label  uint32   // a hash of what else its ranks must agree on, such as the label of ccl.LabelCalls; often 0
	Peer   int      // the root or the peer; otherwise 0
	Count  int

	Dst, Src Mem

	DstCounts, SrcCounts []int // elements from and to each rank
	Matrix               []int // AllToAllVC only: Matrix[from*n+to]
}
