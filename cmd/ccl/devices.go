package main

import (
	"log/slog"
	"os"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// hardware is the backend that a rank gets on this host, and what it finds.
type hardware struct {
	backend hal.Backend
	hal.Info
}

func findHardware() (hardware, error) {
	settings, err := config.Load(os.Getenv, ccl.WithLogger(slog.New(slog.DiscardHandler))) // the ranks give the warnings
	if err != nil {
		return hardware{}, err
	}
	setup, err := comm.Prepare(settings)
	if err != nil {
		return hardware{}, err
	}
	return hardware{setup.Backend, setup.Info}, nil
}

// shareable reports whether there is only one device, and several ranks can use it.
func (h hardware) shareable() bool {
	return len(h.Devices) == 1 && matrix.VendorOf(h.backend.Name()).ShareDevice != nil
}

// shareDevice prepares this process, a rank on that backend, to use the host's only device beside other ranks.
func shareDevice(backend string) error {
	for name, value := range matrix.VendorOf(backend).ShareDevice {
		if err := os.Setenv(name, os.ExpandEnv(value)); err != nil {
			return err
		}
	}
	return os.Setenv("GOCCL_DEVICE", "0")
}
