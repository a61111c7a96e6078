package main

import (
	"errors"
	"strings"

	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/tool/perf"
)

// checkMemory refuses buffers of a size that this host cannot hold.
func checkMemory(job selfJob, size int) error {
	local := job.ranks
	if job.launched {
		local = 1 // at least
	}
	if ram, _ := shm.HostMemory(); ram > 0 && size > int(ram)/local/2 {
		return errors.New("two buffers of " + bytesize.Format(size) + " for each rank do not fit in this host's memory; lower --maxbytes")
	}
	return nil
}

// sizeFlag is a number of bytes.
type sizeFlag int

func (s *sizeFlag) Set(text string) error {
	size, err := bytesize.Parse(text, perf.MaxSize)
	*s = sizeFlag(size)
	return err
}

func (s *sizeFlag) String() string { return strings.ReplaceAll(bytesize.Format(int(*s)), " ", "") }

func (s *sizeFlag) Type() string { return "size" }
