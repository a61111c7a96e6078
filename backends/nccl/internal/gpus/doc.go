// Package gpus asks NVML about NVIDIA GPUs: their links, their affinity and their faults.
// It is empty without the tag nccl.
package gpus

//go:generate ./symbols.sh
