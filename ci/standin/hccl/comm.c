// Making and destroying communicators: libhcomm.so, or part of libhccl.so before 8.5.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

// Checks an HcclCommConfig. The choices that take effect show among the calls, as mode-N and deterministic-N.
static int read_config(char *config, uint32_t *settings) {
  static const char *const modes[] = {0, "mode-1", "mode-2", "mode-3", "mode-4", "mode-5", "mode-6"};
  static const char *const determinism[] = {"deterministic-0", "deterministic-1", "deterministic-2"};
  if (!config) return refuse(HCCL_PTR, "no configuration");
  if (word(config, 8) != 0xf0f0f0f0) return refuse(HCCL_PARA, "the configuration's magic is wrong");
  if (word(config, 0) < 304 || word(config, 4) || word(config, 12) < 5) return refuse(HCCL_PARA, "the configuration is too old");
  if (word(config, 24) == 0) return refuse(HCCL_PARA, "a buffer of 0 MB");
  if (word(config, 292) != UINT32_MAX || word(config, 296) != UINT32_MAX)
    return refuse(HCCL_PARA, "the configuration overrides HCCL_RDMA_TC or HCCL_RDMA_SL");
  if (config[32] || config[160]) return refuse(HCCL_PARA, "the configuration has a name");
  if (CONFIG_BYTES >= 2104 && (word(config, 316) != UINT32_MAX || config[320] || config[1920] || config[1970]))
    return refuse(HCCL_PARA, "the configuration overrides HCCL_EXEC_TIMEOUT, HCCL_ALGO or retries");
  if (CONFIG_BYTES >= 2248 && (word(config, 2228) != UINT32_MAX || word(config, 2232) != 16 || word(config, 2240) != UINT32_MAX))
    return refuse(HCCL_PARA, "the configuration's last fields lack their initial values");

  enum product p = product();
  uint32_t deterministic = word(config, 28), mode = word(config, 288);
  if (deterministic != UINT32_MAX && deterministic > (p == A2 ? 2 : 1)) return refuse(HCCL_PARA, "determinism %u", deterministic);
  if (p == A950 && (mode == 1 || mode > 6)) return refuse(HCCL_PARA, "expansion mode %u on a 950", mode);
  if (p != A950 && (mode > 4 || (mode == 2 && p == DUO))) sim_violation("expansion mode %u is ignored without a word", mode);
  else if (mode) sim_enter(modes[mode]);
  if (deterministic != UINT32_MAX) sim_enter(determinism[deterministic]);
  *settings = mode << 8 | (uint8_t)(deterministic + 1);
  return 0;
}

static int join_root(uint32_t size, const char *info, uint32_t rank, uint32_t settings, struct comm **comm) {
  if (!info || !comm) return refuse(HCCL_PTR, "no root info or communicator");
  if ((unsigned char)info[0] != 0xa5) return refuse(HCCL_PARA, "root info that HcclGetRootInfo did not make");
  return comm_create(comm, info + ROOT_INFO_BYTES - SIM_NAME_SIZE, size, rank, settings);
}

int HcclCommInitRootInfo(uint32_t size, const char *info, uint32_t rank, struct comm **comm) {
  ENTER();
  return join_root(size, info, rank, 0, comm);
}

int HcclCommInitRootInfoConfig(uint32_t size, const char *info, uint32_t rank, char *config, struct comm **comm) {
  ENTER();
  uint32_t settings;
  int result = read_config(config, &settings);
  return result ? result : join_root(size, info, rank, settings, comm);
}

static int join_table(const char *path, uint32_t rank, uint32_t settings, struct comm **comm) {
  char text[65536], name[SIM_NAME_SIZE];
  FILE *file = fopen(path, "re");
  if (!file) return refuse(HCCL_OPEN_FILE, "cannot open the rank table");
  text[fread(text, 1, sizeof text - 1, file)] = 0;
  fclose(file);
  uint32_t size = 0;
  for (char *at = text; (at = strstr(at, "\"rank_id\"")); at++) size++;
  if (!strstr(text, "\"completed\"") || (strstr(text, "\"2.0\"") != NULL) != (product() == A950))
    return refuse(HCCL_INTERNAL, "the rank table is unusable");
  struct context *context = &contexts[sim_device()];
  if (context->has_table) return refuse(HCCL_PARA, "a second communicator from a rank table");
  sim_derive_name(name, path, 0);
  int result = comm_create(comm, name, size, rank, settings);
  if (!result) context->has_table = (*comm)->from_table = true;
  return result;
}

int HcclCommInitClusterInfo(const char *path, uint32_t rank, struct comm **comm) {
  ENTER();
  return join_table(path, rank, 0, comm);
}

int HcclCommInitClusterInfoConfig(const char *path, uint32_t rank, char *config, struct comm **comm) {
  ENTER();
  uint32_t settings;
  int result = read_config(config, &settings);
  return result ? result : join_table(path, rank, settings, comm);
}

int HcclCommDestroy(struct comm *c) {
  bool injected = sim_enter(__func__);
  if (hccl_enter()) return HCCL_RUNTIME;
  if (c->state == DESTROYED) return refuse(HCCL_PARA, "a communicator is destroyed twice");
  if (c->state == LINKING) c->interrupted = true;
  for (enum state seen = IDLE; !atomic_compare_exchange_strong(&c->state, &seen, DESTROYED); seen = IDLE, usleep(100))
    if (!c->interrupted) return fail(HCCL_AGAIN, "comm is in use, please try again later");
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
