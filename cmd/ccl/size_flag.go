package main

import (
	"strings"

	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/tool/perf"
)

// sizeFlag is a number of bytes.
type sizeFlag int

func (s *sizeFlag) Set(text string) error {
	size, err := bytesize.Parse(text, perf.MaxSize)
	*s = sizeFlag(size)
	return err
}

func (s *sizeFlag) String() string { return strings.ReplaceAll(bytesize.Format(int(*s)), " ", "") }

func (s *sizeFlag) Type() string { return "size" }
