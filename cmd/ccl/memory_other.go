//go:build !linux

package main

// canMap knows of no limit here.
func canMap(uint64) bool { return true }
