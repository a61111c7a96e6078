// The C interface between Go and Gloo. No function here throws.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CG_ALLREDUCE = 1, CG_REDUCE, CG_BROADCAST, CG_ALLGATHER, CG_ALLGATHERV, CG_GATHER, CG_SCATTER, CG_ALLTOALL,
  CG_ALLTOALLV, CG_SEND, CG_RECV, CG_BARRIER
} cg_kind;

typedef enum {
  CG_INT8 = 1, CG_INT16, CG_INT32, CG_INT64, CG_UINT8, CG_UINT16, CG_UINT32, CG_UINT64, CG_FLOAT16, CG_FLOAT32,
  CG_FLOAT64
} cg_type;

typedef enum { CG_SUM = 1, CG_PROD, CG_MAX, CG_MIN } cg_reduction;

// Memory that stays pinned for the call. Its address is an integer because cgo refuses a pointer into an object that
// also holds Go pointers, such as an array in a caller's struct.
typedef struct {
  uintptr_t at;
  size_t size;
  size_t parts; // in the V forms: where its ranks' byte counts begin in the batch's list
} cg_mem;

// A hal.Op.
typedef struct {
  cg_kind kind;
  cg_type dtype;
  cg_reduction reduction;
  int peer;
  cg_mem dst, src;
} cg_op;

typedef enum { CG_OK, CG_INTERRUPTED, CG_LOST, CG_THREW } cg_status;

// Why a call did not return CG_OK.
typedef struct {
  int peer; // CG_LOST: the rank whose connection ended
  char text[512];
} cg_error;

// One rank's end of a communicator. After any failure only cg_interrupt and cg_close are of use.
typedef struct cg_conn cg_conn;

// Returns the file that Gloo was loaded from, or NULL if it is part of the program.
const char *cg_library(void);

// Talks to each peer over sockets[peer], which is connected and non-blocking. Gloo wants ip, this rank's address,
// but accepts nobody there. Each socket that is no longer the caller's to close is set to -1, as all are on success.
// *conn is set only then.
cg_status cg_open(cg_conn **conn, const char *ip, int rank, int size, int *sockets, cg_error *error);

// Runs a batch. Whatever the outcome, its memory is not touched afterwards.
cg_status cg_run(cg_conn *conn, const cg_op *ops, size_t count, const size_t *parts, cg_error *error);

// Ends the running call and all later ones. It may be called from any thread, and does not wait.
void cg_interrupt(cg_conn *conn);

void cg_close(cg_conn *conn);

#ifdef __cplusplus
}
#endif
