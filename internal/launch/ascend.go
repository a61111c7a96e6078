package launch

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch/ranktable"
)

// ascend reads what Ascend start scripts export. The device stands in for the local rank, since that picks the device.
func ascend(e env) (Job, error) {
	if !e.has("RANK_ID") {
		return Job{}, errors.New("RANK_ID is not set; set it, or GOCCL_LAUNCHER=none to run alone")
	}
	table, err := readTable(e)
	if err != nil {
		return Job{}, err
	}
	size := "RANK_SIZE"
	if table != nil && !e.has(size) {
		size = "the size of RANK_TABLE_FILE"
		e = e.with(size, strconv.Itoa(table.Size()))
	}
	device := "DEVICE_ID"
	if !e.has(device) {
		device = "ASCEND_DEVICE_ID"
	}
	job, err := e.place("RANK_ID", size, device)
	if err != nil {
		return job, err
	}
	l := lead{port: defaultPort, host: func() (string, error) { return "", errNoMaster }}
	if table != nil {
		if table.Size() != job.Size {
			return job, fmt.Errorf("RANK_SIZE is %d, and RANK_TABLE_FILE has %d ranks", job.Size, table.Size())
		}
		if server, local := table.Locate(job.Rank); job.LocalRank < 0 {
			job.LocalRank, job.PhysicalDevice = server.Devices[local].ID, true
		}
		job.ID = tableID(table)
		l = lead{port: jobPort(job.ID), host: func() (string, error) { return serverHost(table.Servers[0]) }}
		if len(table.Servers) == 1 {
			l.localName = job.ID
		}
	}
	if job.Size > 1 {
		job.Meet, err = e.follow(l)
	}
	return job, err
}

// readTable returns nil if there is no table, or one of a later version that the variables make unnecessary.
func readTable(e env) (*ranktable.Table, error) {
	if !e.has("RANK_TABLE_FILE") {
		return nil, nil
	}
	table, err := ranktable.Load(e("RANK_TABLE_FILE"))
	if err == nil {
		return table, nil
	}
	text := strings.TrimPrefix(err.Error(), hal.ErrInvalid.Error()+": ")
	if errors.Is(err, ranktable.ErrVersion) {
		if e.has("RANK_SIZE") && e.has("MASTER_ADDR") {
			return nil, nil
		}
		text += "; set RANK_SIZE and MASTER_ADDR to start without reading it"
	}
	return nil, fmt.Errorf("RANK_TABLE_FILE cannot be used: %s", text)
}

// tableID tells jobs apart by their devices, which two jobs do not share.
func tableID(t *ranktable.Table) string {
	hash := sha256.New()
	for _, s := range t.Servers {
		for _, d := range s.Devices {
			fmt.Fprintf(hash, "%q %d\n", s.ID, d.ID)
		}
	}
	return fmt.Sprintf("rank table %x", hash.Sum(nil)[:8])
}

func serverHost(s ranktable.Server) (string, error) {
	id, _ := netip.ParseAddr(s.ID)
	if addr := cmp.Or(s.Addr, id); addr.IsValid() {
		return addr.String(), nil
	}
	return "", fmt.Errorf("RANK_TABLE_FILE has no host_ip for server %q, and %w", s.ID, errNoMaster)
}
