// Making and destroying communicators: libhcomm.so, or part of libhccl.so before 8.5.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { ROOT_INFO_BYTES = 4108, CONFIG_BYTES = RELEASE == 801 ? 304 : RELEASE == 805 ? 2104 : 2248 };

#define ENTER()                                                            \
  if (sim_enter(__func__)) return fail(HCCL_INTERNAL, "injected failure"); \
  if (hccl_enter()) return HCCL_RUNTIME

// The name is at the end, so that all of it has to reach the peers.
int HcclGetRootInfo(char *info) {
  ENTER();
  memset(info, 0xa5, ROOT_INFO_BYTES);
  return sim_unique_name(info + ROOT_INFO_BYTES - SIM_NAME_SIZE), 0;
}

uint32_t HcclGetCommConfigCapability(void) { return sim_option("STANDIN_CAPABILITY", RELEASE == 801 ? 5 : 12); }

static uint32_t word(const char *config, size_t offset) {
  uint32_t value;
  return memcpy(&value, config + offset, 4), value;
}

// Before 9.0 the configuration only turns AIV on or off, and the environment alone decides about AI CPU.
static enum engine engine_of(uint32_t mode) {
  const char *env = getenv("HCCL_OP_EXPANSION_MODE") ?: "";
  if (mode == 3 || mode == 4 || (!strcmp(env, "AIV") && mode != 1 && (mode != 2 || RELEASE < 900))) return AIV;
  if (RELEASE >= 900 && (mode == 1 || mode == 2)) return mode == 1 ? HOST : AI_CPU;
  if (!strcmp(env, "AI_CPU") || (product() == A3 && strcmp(env, "HOST") != 0)) return AI_CPU;
  return !strcmp(env, "HOST_TS") ? HOST_TS : HOST;
}

static struct config default_config(void) {
  return (struct config){0, UINT32_MAX, sim_option("HCCL_BUFFSIZE", 200), engine_of(0)};
}

// Checks an HcclCommConfig. The choices that take effect show among the calls, as mode-N and deterministic-N.
static int read_config(char *config, struct config *out) {
  static const char *const modes[] = {0, "mode-1", "mode-2", "mode-3", "mode-4", "mode-5", "mode-6"};
  static const char *const determinism[] = {"deterministic-0", "deterministic-1", "deterministic-2"};
  if (!config) return refuse(HCCL_PTR, "no configuration");
  if (word(config, 8) != 0xf0f0f0f0) return refuse(HCCL_PARA, "the configuration's magic is wrong");
  if (word(config, 0) < 304 || word(config, 4) || word(config, 12) < 5) return refuse(HCCL_PARA, "the configuration is too old");
  if (word(config, 24) == 0) return refuse(HCCL_PARA, "a buffer of 0 MB");
  if (word(config, 292) != UINT32_MAX || word(config, 296) != UINT32_MAX)
    return refuse(HCCL_PARA, "the configuration overrides HCCL_RDMA_TC or HCCL_RDMA_SL");
  const char *name = config + 32, *start = getenv("STANDIN_NAME") ?: "";
  if (config[159] || config[160] || strncmp(name, start, strlen(start)) != 0)
    return refuse(HCCL_PARA, "the configuration has the name %.128s", name);
  if (CONFIG_BYTES >= 2104 && (word(config, 316) != UINT32_MAX || config[320] || config[1920] || config[1970]))
    return refuse(HCCL_PARA, "the configuration overrides HCCL_EXEC_TIMEOUT, HCCL_ALGO or retries");
  if (CONFIG_BYTES >= 2248 && (word(config, 2228) != UINT32_MAX || word(config, 2232) != 16 || word(config, 2240) != UINT32_MAX))
    return refuse(HCCL_PARA, "the configuration's last fields lack their initial values");

  enum product p = product();
  uint32_t deterministic = word(config, 28), mode = word(config, 288);
  if (deterministic != UINT32_MAX && deterministic > (p == A2 ? 2 : 1)) return refuse(HCCL_PARA, "determinism %u", deterministic);
  if (p == A950 && (mode == 1 || mode > 6)) return refuse(HCCL_PARA, "expansion mode %u on a 950", mode);
  if (p != A950 && (mode > 4 || (mode == 2 && (p == DUO || RELEASE < 900))))
    sim_violation("expansion mode %u is ignored without a word", mode);
  else if (mode) sim_enter(modes[mode]);
  if (deterministic != UINT32_MAX) sim_enter(determinism[deterministic]);
  *out = (struct config){mode, deterministic, word(config, 24), engine_of(mode)};
  if (out->buffer_mb == UINT32_MAX) out->buffer_mb = default_config().buffer_mb;
  strcpy(out->name, name);
  return 0;
}

static int join_root(uint32_t size, const char *info, uint32_t rank, struct config settings, struct comm **comm) {
  if (!info || !comm) return refuse(HCCL_PTR, "no root info or communicator");
  if ((unsigned char)info[0] != 0xa5) return refuse(HCCL_PARA, "root info that HcclGetRootInfo did not make");
  return comm_create(comm, info + ROOT_INFO_BYTES - SIM_NAME_SIZE, size, rank, &settings);
}

int HcclCommInitRootInfo(uint32_t size, const char *info, uint32_t rank, struct comm **comm) {
  ENTER();
  return join_root(size, info, rank, default_config(), comm);
}

int HcclCommInitRootInfoConfig(uint32_t size, const char *info, uint32_t rank, char *config, struct comm **comm) {
  ENTER();
  struct config settings;
  int result = read_config(config, &settings);
  return result ? result : join_root(size, info, rank, settings, comm);
}

// The value of the nth key of that name, written as a string.
static long nth_value(const char *text, const char *key, int n) {
  do text = strstr(text, key) + strlen(key);
  while (n--);
  return atol(strchr(text, '"') + 1);
}

static int join_table(const char *path, uint32_t rank, struct config settings, struct comm **comm) {
  char text[65536], name[SIM_NAME_SIZE];
  FILE *file = fopen(path, "re");
  if (!file) return refuse(HCCL_OPEN_FILE, "cannot open the rank table");
  text[fread(text, 1, sizeof text - 1, file)] = 0;
  fclose(file);
  uint32_t size = 0;
  for (char *at = text; (at = strstr(at, "\"rank_id\"")); at++) size++;
  if (!strstr(text, "\"completed\"") || (strstr(text, "\"2.0\"") != NULL) != (product() == A950))
    return refuse(HCCL_INTERNAL, "the rank table is unusable");
  for (uint32_t i = 0; i < size; i++)
    if (nth_value(text, "\"rank_id\"", i) == rank &&
        nth_value(text, "\"device_id\"", i) != sim_option("STANDIN_FIRST_NPU", 0) + sim_device())
      return refuse(HCCL_UNAVAILABLE, "the rank table gives rank %u another device", rank);
  struct context *context = &contexts[sim_device()];
  if (context->has_table) return refuse(HCCL_PARA, "a second communicator from a rank table");
  sim_derive_name(name, path, 0);
  int result = comm_create(comm, name, size, rank, &settings);
  if (!result) context->has_table = (*comm)->from_table = true;
  return result;
}

int HcclCommInitClusterInfo(const char *path, uint32_t rank, struct comm **comm) {
  ENTER();
  return join_table(path, rank, default_config(), comm);
}

int HcclCommInitClusterInfoConfig(const char *path, uint32_t rank, char *config, struct comm **comm) {
  ENTER();
  struct config settings;
  int result = read_config(config, &settings);
  return result ? result : join_table(path, rank, settings, comm);
}

int HcclCreateSubCommConfig(struct comm **whole, uint32_t size, uint32_t *ranks, uint64_t id, uint32_t rank, char *config,
                            struct comm **comm) {
  ENTER();
  struct comm *parent = *whole;
  if (!ranks || id == UINT32_MAX) return !ranks && id == UINT32_MAX ? 0 : refuse(HCCL_PARA, "half a sub-communicator");
  if (product() == DUO) return refuse(HCCL_NOT_SUPPORT, "a 300I Duo has no sub-communicators");
  if (parent->state == DESTROYED) return refuse(HCCL_PARA, "a destroyed communicator is divided");
  if (parent->parent || !parent->first) return refuse(HCCL_INTERNAL, "only the world can be divided");
  if (rank >= size || (int)ranks[rank] != sim_comm_rank(parent->sim)) return refuse(HCCL_PARA, "this rank is not in its place");
  struct config settings;
  char name[SIM_NAME_SIZE];
  for (uint32_t i = 0; i < size; i++) id = id * 131 + ranks[i];
  sim_derive_name(name, sim_comm_name(parent->sim), id | 1ull << 63);
  int result = read_config(config, &settings);
  if (!result && !(result = comm_create(comm, name, size, rank, &settings))) (*comm)->parent = parent;
  return result;
}

int HcclCommDestroy(struct comm *c) {
  bool injected = sim_enter(__func__);
  if (hccl_enter()) return HCCL_RUNTIME;
  if (c->state == DESTROYED) return refuse(HCCL_PARA, "a communicator is destroyed twice");
  enum state seen = IDLE;
  if (!atomic_compare_exchange_strong(&c->state, &seen, DESTROYED)) {
    // HCCL itself carries on here, and frees what the other thread is using.
    if (seen == LINKING) sim_violation("a communicator is destroyed under a call that is setting up links");
    return fail(HCCL_AGAIN, "comm is in use, please try again later");
  }
  comm_destroy(c);
  return injected ? fail(HCCL_INTERNAL, "injected failure") : 0;
}

int HcclGetCommAsyncError(struct comm *c, int *error) {
  if (sim_enter(__func__)) return fail(HCCL_INTERNAL, "injected failure");
  if (c->state == DESTROYED) return refuse(HCCL_PARA, "a destroyed communicator is used");
  if (sim_no_work || product() != A950) *error = sim_comm_error(c->sim);
  return 0;
}

#if RELEASE >= 900
int HcclGroupStart(void) { return refuse(HCCL_NOT_SUPPORT, "groups cannot mix messages and collectives"); }
int HcclConfigGetInfo(void) { return HCCL_NOT_SUPPORT; }
#endif
