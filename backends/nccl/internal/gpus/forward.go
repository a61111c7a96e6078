//go:build nccl && cgo

package gpus

// go-nvml links with NVML's functions undefined, and counts on the loader binding each at its first call. That ends
// the process if the driver lacks the function, and before main under LD_BIND_NOW or a linker's -z now.
// So each is defined here, for this program alone, to look for the driver's and otherwise return an error.

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>

// NVML's parameters and results are all integers and pointers, and it takes fewer than eight.
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h

__attribute__((noinline)) static long forward(PARAMETERS, const char *name) {
	long (*function)(PARAMETERS) = dlsym(RTLD_DEFAULT, name);
	if (function) return function(a, b, c, d, e, f, g, h);
	if (__builtin_strcmp(name, "nvmlErrorString") == 0) return (long)"unknown NVML error";
	return 13; // NVML_ERROR_FUNCTION_NOT_FOUND
}

#define FORWARD(name) \
	__attribute__((weak, visibility("hidden"))) long name(PARAMETERS) { return forward(a, b, c, d, e, f, g, h, #name); }
#include "symbols.h"
*/
import "C"
