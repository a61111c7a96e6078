// The vendor-neutral core of the stand-in libraries: a strict model of accelerators and their interconnect.
//
// It is built once per vendor, as libstandin-VENDOR.so, so one process can hold several vendors. A vendor's files
// translate that vendor's names, numbers and rules to this interface. They share no header with the bindings.
//
// A function that returns enum sim_status has already recorded a violation when it says SIM_INVALID or SIM_NO_DEVICE.
#ifndef SIM_H
#define SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum sim_status { SIM_OK, SIM_PENDING, SIM_INVALID, SIM_NO_DEVICE, SIM_NO_MEMORY, SIM_ABORTED };

// ---- Faults and book-keeping (control.c) ----

// Every vendor function starts with sim_enter(__func__). It counts the call, blocks while the call is stalled, and
// returns true if the call must fail. A function that releases something should release it and then report the failure.
bool sim_enter(const char *call);

// Records that the caller broke a rule. Tests fail on any violation, even if the caller swallows the error.
// Returns SIM_INVALID.
enum sim_status sim_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
// The calling thread's latest violation, for the vendor's "last error" text.
const char *sim_last_violation(void);

// Counts live things of a kind (a string literal), for the leak check. The core counts those that it makes.
void sim_count(const char *kind, int delta);

// The integer in an environment variable. Stand-ins' own variables start with STANDIN_.
long sim_option(const char *variable, long otherwise);

// While set, nothing is checked, counted, queued or computed, and all work is complete at once. It is for measuring a
// binding's own cost. It starts as STANDIN_NO_WORK.
extern bool sim_no_work;

// These are for tests, which find them by symbol.
void sim_reset(void);                       // forgets faults, stalls, call counts and violations
void sim_fail(const char *call, long nth);  // fails the nth next call of that name, from 1, or with -1 all; also STANDIN_FAIL=call
long sim_failures(void);                    // how many calls were made to fail
void sim_stall(const char *call);           // blocks that call, or with "work" all communication on streams; "" releases
long sim_stalled(void);                     // how many threads are held by the stall
void sim_async_error(int code);             // breaks every live communicator: its work hangs and it reports code
void sim_set_no_work(int on);
void sim_report_calls(char *text, size_t size);      // lines of "name count"
void sim_report_live(char *text, size_t size);       // lines of "kind count"
void sim_report_violations(char *text, size_t size); // one a line

// ---- Devices and memory (memory.c) ----

int sim_device_count(void);      // STANDIN_DEVICES, or 8
int sim_device(void);            // the calling thread's device, or -1: there is no default
void sim_set_device(int device); // -1 unsets it

// Memory belongs to the thread's device and starts as garbage. A device address faults when dereferenced.
// A device holds STANDIN_MEMORY_MIB, or 16 GiB. Freeing memory that queued work uses is a violation.
enum sim_status sim_alloc(void **address, size_t size, bool pinned);
enum sim_status sim_free(void *address, bool pinned);

enum sim_place { SIM_PAGEABLE, SIM_PINNED, SIM_DEVICE };
enum sim_place sim_place_of(const void *address);

// ---- Streams and events (stream.c) ----
//
// Work runs on the stream's own thread, but not before someone asks about it or STANDIN_LAG_US (2000) have passed.
// So a missing wait reads stale data. A NULL stream is the default stream of the thread's device; a vendor that has
// none must refuse it first. Queuing work needs the stream's device to be the thread's.

typedef struct sim_stream sim_stream;
typedef struct sim_event sim_event;

enum sim_status sim_stream_create(sim_stream **stream);
enum sim_status sim_stream_destroy(sim_stream *stream); // returns at once; queued work still runs
// Waits for the work queued so far: not at all for 0 ms, without limit for -1. SIM_PENDING if it is not done.
enum sim_status sim_stream_wait(sim_stream *stream, long ms);
enum sim_status sim_device_wait(long ms); // sim_stream_wait for all streams of the thread's device

// Both sides must lie within pinned memory or memory of the stream's device.
enum sim_status sim_copy(sim_stream *stream, void *dst, const void *src, size_t size);
enum sim_status sim_fill(sim_stream *stream, void *dst, int byte, size_t size);
// Copies at once, whatever is queued. The host side may be pageable.
enum sim_status sim_copy_now(void *dst, const void *src, size_t size);

enum sim_status sim_event_create(sim_event **event);
enum sim_status sim_event_destroy(sim_event *event);
enum sim_status sim_event_record(sim_event *event, sim_stream *stream);
enum sim_status sim_event_wait(sim_event *event, long ms);               // one never recorded is complete
enum sim_status sim_stream_follow(sim_stream *stream, sim_event *event); // later work waits for the event's last record

// ---- Communicators (comm.c, collective.c, reduce.c) ----

typedef struct sim_comm sim_comm;

enum { SIM_NAME_SIZE = 64, SIM_MAX_RANKS = 64 };

// Ranks, in any threads and processes of this machine, meet by name.
void sim_unique_name(char name[SIM_NAME_SIZE]);
void sim_derive_name(char name[SIM_NAME_SIZE], const char *from, uint64_t salt); // equal for equal arguments

// Starts joining, on the thread's device, and returns at once. Peers can read note with sim_comm_note.
enum sim_status sim_comm_open(sim_comm **comm, const char *name, int size, int rank, uint64_t note);
enum sim_status sim_comm_await(sim_comm *comm, long ms); // until all have joined; ms as in sim_stream_wait
uint64_t sim_comm_note(sim_comm *comm, int rank);
int sim_comm_rank(sim_comm *comm);
int sim_comm_size(sim_comm *comm);
int sim_comm_device(sim_comm *comm);
const char *sim_comm_name(sim_comm *comm);
int sim_comm_error(sim_comm *comm); // the code from sim_async_error, or 0
bool sim_comm_busy(sim_comm *comm); // it has unfinished work
// Stops its work and waits until the streams have let go of it. Peers are not told: their work hangs.
void sim_comm_abort(sim_comm *comm);
// Stops its work as NCCL's kernels do, which stop waiting but still take their steps: the peers complete every
// collective that this rank has queued, whatever data they have. It returns at once.
void sim_comm_stop_waiting(sim_comm *comm);
void sim_comm_close(sim_comm *comm); // aborts, then frees

// An all-gather between hosts, for splitting: post once, then collect until it is true. Returns the round's number.
uint64_t sim_comm_post(sim_comm *comm, uint64_t value);
bool sim_comm_collect(sim_comm *comm, uint64_t values[SIM_MAX_RANKS]);

// For connecting on first use: a rank adds bits to what it offers a peer, and reads what the peer offers it.
void sim_comm_offer(sim_comm *comm, int peer, unsigned bits);
unsigned sim_comm_offered(sim_comm *comm, int peer);

enum sim_type {
  SIM_I8 = 100, SIM_I16, SIM_I32, SIM_I64, SIM_U8, SIM_U16, SIM_U32, SIM_U64,
  SIM_F16, SIM_BF16, SIM_F32, SIM_F64, SIM_E4M3, SIM_E5M2,
};
size_t sim_type_size(enum sim_type type);

// As on hardware, and unlike ccl's own engine: every step rounds to the element type, the fold starts at the last
// rank, a float Avg scales each input first, and Min and Max drop a NaN.
enum sim_reduction { SIM_SUM = 200, SIM_PROD, SIM_MAX, SIM_MIN, SIM_AVG };

enum sim_kind {
  SIM_ALL_REDUCE = 300, SIM_REDUCE, SIM_BROADCAST, SIM_ALL_GATHER, SIM_ALL_GATHER_V, SIM_REDUCE_SCATTER,
  SIM_REDUCE_SCATTER_V, SIM_GATHER, SIM_SCATTER, SIM_ALL_TO_ALL, SIM_ALL_TO_ALL_V, SIM_BARRIER, SIM_SEND, SIM_RECV,
};

// Counts and offsets are elements. count is one rank's part where a buffer has parts; that includes the side without
// arrays of SIM_ALL_GATHER_V and SIM_REDUCE_SCATTER_V. Buffers may overlap only in NCCL's in-place forms.
struct sim_op {
  enum sim_kind kind;
  enum sim_type type;           // ignored by SIM_BARRIER
  enum sim_reduction reduction; // 0 where there is none
  int peer;                     // or root
  const void *send;
  void *recv;
  uint64_t count;
  const uint64_t *send_counts, *send_offsets, *recv_counts, *recv_offsets; // read before sim_enqueue returns
};

// Checks one operation's peer, buffers and overlap without queuing it.
enum sim_status sim_check(sim_comm *comm, const struct sim_op *op);
// Queues one collective, or sends and receives that progress together. Nothing is buffered: a send waits for its
// receive and a collective for all ranks. Ranks that disagree hang, with a violation. So does a communicator's work
// that streams reach in another order than it was queued in.
enum sim_status sim_enqueue(sim_comm *comm, sim_stream *stream, const struct sim_op *ops, int n);

#endif
