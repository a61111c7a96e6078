// Package realnccl tests the nccl backend on NVIDIA's own library, through ccl's public API.
//
// The tests need the build tags nccl and realnccl, and ci/mockcuda/run around them. ci/real-nccl does both.
package realnccl
