package launch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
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
	if table != nil {
		if e, err = inPod(e, table.Pod(e.get("RANK_ID")), device); err != nil {
			return Job{}, err
		}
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

// inPod turns a RANK_ID that is a pod's name into the rank of one of its devices. The variable device counts those,
// or in a pod that sees all of its server's devices is the physical id.
func inPod(e env, devices []ranktable.Device, device string) (env, error) {
	if len(devices) == 0 {
		return e, nil
	}
	i, err := e.number(device, 0)
	if err != nil && len(devices) > 1 {
		return nil, fmt.Errorf("RANK_ID names a pod with %d devices, and DEVICE_ID does not say which is this rank's", len(devices))
	}
	if id := i; i >= len(devices) {
		if i = slices.IndexFunc(devices, func(d ranktable.Device) bool { return d.ID == id }); i < 0 {
			return nil, fmt.Errorf("%s is %d, and RANK_TABLE_FILE gives the pod no such device", device, id)
		}
	}
	return e.with("RANK_ID", strconv.Itoa(devices[i].Rank)), nil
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

// serverHost returns the address by which other servers reach s.
func serverHost(s ranktable.Server) (string, error) {
	id, _ := netip.ParseAddr(s.ID)
	for _, addr := range []netip.Addr{s.Addr, id.Unmap()} {
		if addr.IsValid() && !addr.IsLoopback() && !addr.IsUnspecified() {
			return addr.String(), nil
		}
	}
	return "", fmt.Errorf("in RANK_TABLE_FILE neither host_ip nor server_id %q is an address that other servers can reach, and %w", s.ID, errNoMaster)
}
