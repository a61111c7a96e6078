// The ACL runtime: libacl_rt.so, or libascendcl.so before 8.5.
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { BAD_PARAMETER = 107000, BAD_DEVICE = 107001, NO_CONTEXT = 107002, REPEATED_INIT = 100002, NO_FILE = 100003,
       NOT_SUPPORTED = 207000, NO_MEMORY = 207001, NO_DEVICE = 207004, NO_EVENT = 207007, STREAM_TIMEOUT = 507046,
       TASK_TIMEOUT = 507048, INTERNAL = 507899 };

#define ENTER() \
  if (sim_enter(__func__)) return fail(INTERNAL, "injected failure")
// For a function that releases something: it does so even when it is made to fail.
#define RELEASE_WITH(status) \
  bool injected = sim_enter(__func__); \
  int result = translate(status); \
  return injected ? fail(INTERNAL, "injected failure") : result

static atomic_bool initialized;

__attribute__((constructor)) static void start(void) { take_signals(); }

static int task_failure(void) { return fail(TASK_TIMEOUT, "a task timed out waiting for a peer"); }

static bool context_failed(void) { return sim_device() >= 0 && contexts[sim_device()].failed; }

// For a function that queues work or asks about it.
#define ENTER_CONTEXT() \
  ENTER();              \
  if (context_failed()) return task_failure()

static int translate(enum sim_status status) {
  if (status == SIM_OK) return 0;
  if (status == SIM_NO_MEMORY) return fail(NO_MEMORY, "out of memory");
  return fail(status == SIM_NO_DEVICE ? NO_CONTEXT : BAD_PARAMETER, sim_last_violation());
}

const char *aclGetRecentErrMsg(void) { return take_error_text(); }

int aclInit(const char *config) {
  ENTER();
  take_signals();
  if (config && *config) return fail(NO_FILE, "cannot read the configuration");
  return atomic_exchange(&initialized, true) ? fail(REPEATED_INIT, "already initialized") : 0;
}

int aclFinalize(void) { return refuse(0, "aclFinalize ends ACL for everything in the process"); }

// The version and the bus id only describe, so they cannot be made to fail.
#if RELEASE >= 805
int aclsysGetVersionStr(char *package, char *version) {
  if (strcmp(package, "hccl") != 0 || sim_option("STANDIN_NO_VERSION", 0)) return fail(NO_FILE, "no such package");
  return strcpy(version, RELEASE == 805 ? "8.5.0" : "9.2.0"), 0;
}
#endif

int aclsysGetCANNVersion(int package, char version[512]) {
  if (package != 0 || RELEASE >= 902 || sim_option("STANDIN_NO_VERSION", 0)) return fail(NO_FILE, "no such package");
  memset(version, 0, 512);
  return strcpy(version, RELEASE == 801 ? "8.1.RC1" : "8.5.0"), 0;
}

#if RELEASE >= 902
int aclrtDeviceGetPCIBusId(int32_t device, char *id, int32_t size) {
  if (device < 0 || device >= sim_device_count()) return refuse(BAD_DEVICE, "no device %d", device);
  return snprintf(id, size, "0000:%02X:00.0", 0xc1 + device), 0;
}
#endif

#if RELEASE >= 805
int aclrtGetLogicDevIdByPhyDevId(int32_t physical, int32_t *device) {
  *device = physical - sim_option("STANDIN_FIRST_NPU", 0);
  return *device >= 0 && *device < sim_device_count() ? 0 : fail(BAD_DEVICE, "no such physical device");
}
#endif

const char *aclrtGetSocName(void) { return sim_device_count() ? soc_name() : NULL; }

int aclrtGetDeviceCount(uint32_t *count) {
  ENTER();
  if (!initialized) return refuse(BAD_PARAMETER, "ACL is used before aclInit");
  if (!sim_device_count()) return fail(NO_DEVICE, "no device is available");
  return *count = sim_device_count(), 0;
}

int aclrtSetDevice(int32_t device) {
  ENTER();
  if (device < 0 || device >= sim_device_count()) return refuse(BAD_DEVICE, "no device %d", device);
  contexts[device].references++;
  sim_count("device-reference", 1);
  return sim_set_device(device), 0;
}

static enum sim_status reset(int32_t device) {
  if (device < 0 || device >= MAX_DEVICES || !contexts[device].references) return sim_violation("device %d is not set", device);
  struct context *c = &contexts[device];
  if (--c->references == 0 && (c->comms || c->joining)) sim_violation("device %d is reset under a communicator", device);
  if (!c->references) c->stops_on_failure = false;
  sim_count("device-reference", -1);
  return sim_set_device(-1), SIM_OK;
}

int aclrtResetDevice(int32_t device) { RELEASE_WITH(reset(device)); }

int aclrtDeviceTaskAbort(int32_t device, uint32_t ms) {
  ENTER();
  if (device < 0 || device >= sim_device_count() || ms > 36 * 60000) return refuse(BAD_PARAMETER, "a bad abort");
  if (product() == DUO || product() == FIRST_GENERATION) return fail(NOT_SUPPORTED, "this chip cannot abort");
  return abort_device(device), 0;
}

int aclrtGetCurrentContext(struct context **context) {
  ENTER();
  if (sim_device() < 0) return fail(NO_CONTEXT, "no current context");
  return *context = &contexts[sim_device()], 0;
}

int aclrtSetCurrentContext(struct context *context) {
  ENTER();
  if (context < contexts || context >= contexts + MAX_DEVICES || !context->references)
    return refuse(NO_CONTEXT, "context %p does not exist", (void *)context);
  return sim_set_device(context - contexts), 0;
}

int aclrtMalloc(void **address, size_t size, int policy) {
  if (sim_enter(__func__)) return fail(NO_MEMORY, "injected failure");
  if (policy < 0 || policy > 5) return refuse(BAD_PARAMETER, "allocation policy %d", policy);
  enum sim_status status = sim_alloc(address, size, false);
  if (!status) contexts[sim_device()].blocks++;
  return translate(status);
}

static enum sim_status free_block(void *address) {
  enum sim_status status = sim_free(address, false);
  if (!status) contexts[sim_device()].blocks--;
  return status;
}

int aclrtFree(void *address) { RELEASE_WITH(free_block(address)); }

int aclrtMallocHost(void **address, size_t size) {
  ENTER();
  return translate(sim_alloc(address, size, true));
}

int aclrtFreeHost(void *address) { RELEASE_WITH(sim_free(address, true)); }

int aclrtMemset(char *address, size_t room, int32_t value, size_t size) {
  ENTER();
  if (size > room || sim_place_of(address) == SIM_PAGEABLE) return refuse(BAD_PARAMETER, "a fill is out of bounds");
  char run[16384];
  memset(run, value, sizeof run);
  enum sim_status status = SIM_OK;
  for (size_t at = 0; at < size && !status; at += sizeof run)
    status = sim_copy_now(address + at, run, size - at < sizeof run ? size - at : sizeof run);
  return translate(status);
}

int aclrtMemcpyAsync(void *dst, size_t room, const void *src, size_t size, int kind, sim_stream *stream) {
  ENTER_CONTEXT();
  if (sim_no_work) return 0;
  int actual = (sim_place_of(dst) == SIM_DEVICE) + 2 * (sim_place_of(src) == SIM_DEVICE);
  if (actual == 0) return refuse(NOT_SUPPORTED, "an asynchronous copy from host to host");
  if (kind != actual && kind != 4) return refuse(BAD_PARAMETER, "a copy of kind %d is said to be of kind %d", actual, kind);
  if (size > room) return refuse(BAD_PARAMETER, "a copy of %zu bytes into %zu", size, room);
  return translate(sim_copy(stream, dst, src, size));
}

int aclrtCreateStream(sim_stream **stream) {
  ENTER();
  return translate(sim_stream_create(stream));
}

int aclrtSetStreamFailureMode(sim_stream *stream, uint64_t mode) {
  ENTER();
  if (!stream || mode != 1 || sim_device() < 0) return refuse(NOT_SUPPORTED, "only a created stream can be set to stop");
  change_stream(stream, STREAM_STOPS, 0);
  contexts[sim_device()].stops_on_failure = true;
  return 0;
}

int aclmdlRICaptureGetInfo(sim_stream *stream, int *status, void **model) {
  ENTER();
  if (!stream) return refuse(BAD_PARAMETER, "the default stream is asked about capture");
  if (product() == DUO) return fail(NOT_SUPPORTED, "this chip cannot capture");
  *model = NULL;
  return *status = !!(change_stream(stream, 0, 0) & STREAM_CAPTURES), 0;
}

// For tests: the stream starts to capture a graph.
long standin_capture(long stream) { return change_stream((sim_stream *)stream, STREAM_CAPTURES, 0); }

static enum sim_status destroy_stream(sim_stream *stream) {
  enum sim_status status = sim_stream_wait(stream, -1);
  change_stream(stream, 0, ~0u);
  return status ? status : sim_stream_destroy(stream);
}

int aclrtDestroyStream(sim_stream *stream) { RELEASE_WITH(destroy_stream(stream)); }

int aclrtStreamQuery(sim_stream *stream, int *state) {
  ENTER_CONTEXT();
  enum sim_status status = sim_stream_wait(stream, 0);
  *state = status == SIM_PENDING;
  return *state ? 0 : translate(status);
}

int aclrtSynchronizeStreamWithTimeout(sim_stream *stream, int32_t ms) {
  ENTER_CONTEXT();
  if (ms == 0 || ms < -1) return refuse(BAD_PARAMETER, "a time-out of %d ms", ms);
  enum sim_status status = sim_stream_wait(stream, ms);
  if (status == SIM_PENDING) return fail(STREAM_TIMEOUT, "stream synchronization timed out");
  return change_stream(stream, 0, STREAM_FAILED) & STREAM_FAILED ? task_failure() : translate(status);
}

int aclrtCreateEventExWithFlag(sim_event **event, uint32_t flags) {
  ENTER();
  if (!(flags & 1) || flags & ~11u) return refuse(BAD_PARAMETER, "an event with flags %#x cannot be waited for", flags);
  if (sim_device() >= 0 && contexts[sim_device()].events >= (product() == DUO ? 1023 : 65536))
    return refuse(NO_EVENT, "the device has run out of events");
  enum sim_status status = sim_event_create(event);
  if (!status) contexts[sim_device()].events++;
  return translate(status);
}

static enum sim_status destroy_event(sim_event *event) {
  enum sim_status status = sim_event_destroy(event);
  if (!status) contexts[sim_device()].events--;
  return status;
}

int aclrtDestroyEvent(sim_event *event) { RELEASE_WITH(destroy_event(event)); }

int aclrtRecordEvent(sim_event *event, sim_stream *stream) {
  ENTER_CONTEXT();
  return translate(sim_event_record(event, stream));
}

int aclrtStreamWaitEvent(sim_stream *stream, sim_event *event) {
  ENTER_CONTEXT();
  return translate(sim_stream_follow(stream, event));
}

int aclrtQueryEventStatus(sim_event *event, int *state) {
  ENTER_CONTEXT();
  enum sim_status status = sim_event_wait(event, 0);
  *state = status == SIM_OK;
  return status == SIM_PENDING ? 0 : translate(status);
}

// For tests: a stream that a caller made on device 0, with the default settings.
long standin_new_stream(long unused) {
  sim_stream *stream = NULL;
  return (void)unused, sim_set_device(0), sim_stream_create(&stream), (long)stream;
}

// For tests: a caller's kernel on device 0's default stream, which sets eight bytes to 1.
long standin_kernel(long address) { return sim_set_device(0), sim_fill(NULL, (void *)address, 1, 8); }
