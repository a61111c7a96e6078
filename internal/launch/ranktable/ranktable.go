// Package ranktable reads Ascend rank tables, the JSON files that say which device of which server each rank uses.
// It reads versions 1.0 and 1.2 and the older form with a group_list, and ignores fields that it does not know.
package ranktable

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/ccl/ccl/hal"
)

// MaxBytes is the size of the largest file that Load reads: room for about 100,000 ranks.
const MaxBytes = 32 << 20

// ErrVersion is wrapped by the error for a table that may be sound, but is of a version that this package does not read.
var ErrVersion = errors.New("only versions 1.0 and 1.2 can be read")

// Table is a checked rank table. Its ranks are 0 to Size()-1, and each server holds a run of them.
type Table struct {
	Version   string   // empty for the older form
	Servers   []Server // in order of their ranks
	SuperPods int      // 0 unless the table lists supernodes
}

// Server is one host.
type Server struct {
	ID       string     // an address, or just a label
	Addr     netip.Addr // container_ip, else host_ip; the zero Addr if the table gives neither
	SuperPod string     // the supernode that it is listed in, if any
	Devices  []Device   // in order of their ranks; never empty
}

// Device is one rank's accelerator.
type Device struct {
	Rank int
	ID   int        // the N of /dev/davinciN
	Addr netip.Addr // of the device's own network interface, which the host cannot use; may be the zero Addr
	Pod  string     // that has it, in a table that lists pods
}

// Load reads and checks the table at path. Its errors wrap hal.ErrInvalid, and name the file and the field.
func Load(path string) (*Table, error) {
	t, err := load(path)
	if err != nil {
		return nil, fmt.Errorf("%w: rank table %q: %w", hal.ErrInvalid, path, err)
	}
	return t, nil
}

func load(path string) (*Table, error) {
	// Opening a pipe could block for ever, and HCCL reads the file a second time.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", MaxBytes>>20)
	}
	return parse(data)
}

// Size returns the number of ranks.
func (t *Table) Size() int {
	devices := t.Servers[len(t.Servers)-1].Devices
	return devices[len(devices)-1].Rank + 1
}

// Locate returns rank's server and its index in that server's Devices, or nil and 0 if the table has no such rank.
func (t *Table) Locate(rank int) (server *Server, local int) {
	for i := range t.Servers {
		s := &t.Servers[i]
		if local := rank - s.Devices[0].Rank; 0 <= local && local < len(s.Devices) {
			return s, local
		}
	}
	return nil, 0
}

// Pod returns the devices of the pod with that name, in order of their ids.
func (t *Table) Pod(name string) (devices []Device) {
	for _, s := range t.Servers {
		for _, d := range s.Devices {
			if d.Pod == name && name != "" {
				devices = append(devices, d)
			}
		}
	}
	return devices
}
