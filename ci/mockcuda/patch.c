// Sends NCCL's CUDA calls to the mock.
//
// NCCL has the CUDA runtime linked in, so the loader cannot replace it. But conda-forge's builds keep their symbol
// table, so the start of each runtime function can be overwritten with a jump. NCCL asks that runtime for the driver's.
#include <ctype.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mock.h"

// NCCL tries these and goes on without them.
static const char *const optional[] = {"cudaIpcGetMemHandle"};

static int unknown_call(const char *name) {
  for (size_t i = 0; i < sizeof optional / sizeof *optional; i++)
    if (strcmp(name, optional[i]) == 0) return NOT_SUPPORTED;
  violation("NCCL called %s, which the mock lacks", name);
  return NOT_SUPPORTED;
}

// mov rax, target; jmp rax
struct __attribute__((packed)) jump {
  uint8_t load[2];
  void *target;
  uint8_t go[2];
};

// mov rdi, argument; and then a jump
struct __attribute__((packed)) stub {
  uint8_t load[2];
  const char *argument;
  struct jump jump;
};

static struct jump jump_to(void *target) { return (struct jump){{0x48, 0xb8}, target, {0xff, 0xe0}}; }

enum { MAX_STUBS = 8192, ANY_ACCESS = PROT_READ | PROT_WRITE | PROT_EXEC };
static struct stub *stubs;
static atomic_int stubs_used;

// Returns the mock's function of that name, or else a new one that reports the name when it is called.
static void *replacement(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  if (function) return function;
  int index = stubs_used++;
  if (index >= MAX_STUBS) fatal("NCCL has more than %d CUDA functions", MAX_STUBS);
  stubs[index] = (struct stub){{0x48, 0xbf}, strdup(name), jump_to(unknown_call)};
  return &stubs[index];
}

int cuGetProcAddress(const char *name, void **function) {
  char newer[128];
  snprintf(newer, sizeof newer, "%s_v2", name);
  *function = dlsym(RTLD_DEFAULT, newer);
  if (!*function) *function = replacement(name);
  return SUCCESS;
}

#if CUDA_MAJOR < 12
ALIAS(cudaGetDriverEntryPoint, cuGetProcAddress);
#else
int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
  (void)flags;
  if (status) *status = SUCCESS;
  return cuGetProcAddress(name, function);
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags, int *status) {
  (void)version;
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
#endif

static bool is_runtime_function(const Elf64_Sym *symbol, const char *name) {
  return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size >= sizeof(struct jump) &&
         strncmp(name, "cuda", 4) == 0 && isupper(name[4]) && !strchr(name, '.'); // a dot marks a part of a function
}

static void overwrite(char *code, void *target) {
  char *page = code - (uintptr_t)code % getpagesize();
  struct jump jump = jump_to(target);
  if (mprotect(page, code + sizeof jump - page, ANY_ACCESS) != 0) fatal("cannot write to NCCL's code: %m");
  memcpy(code, &jump, sizeof jump);
}

// Returns how many functions it patched in the library that was loaded at base from this file.
static int patch_library(const char *file, char *base) {
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  int patched = 0;
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const Elf64_Sym *symbols = (const void *)(file + table->sh_offset);
    const char *names = file + sections[table->sh_link].sh_offset;
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
      if (!is_runtime_function(symbol, names + symbol->st_name)) continue;
      overwrite(base + symbol->st_value, replacement(names + symbol->st_name));
      patched++;
    }
  }
  return patched;
}

__attribute__((constructor)) static void patch_nccl(void) {
  Dl_info nccl;
  if (!dladdr(dlsym(RTLD_NEXT, "ncclGetVersion"), &nccl)) fatal("NCCL is not loaded");
  struct stat status;
  int fd = open(nccl.dli_fname, O_RDONLY | O_CLOEXEC);
  if (fd < 0 || fstat(fd, &status) != 0) fatal("cannot read %s: %m", nccl.dli_fname);
  char *file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  stubs = mmap(NULL, MAX_STUBS * sizeof *stubs, ANY_ACCESS, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (file == MAP_FAILED || stubs == MAP_FAILED) fatal("cannot map memory: %m");
  close(fd);
  if (patch_library(file, nccl.dli_fbase) == 0) fatal("nothing was patched: %s names no CUDA function", nccl.dli_fname);
  munmap(file, status.st_size);
}
