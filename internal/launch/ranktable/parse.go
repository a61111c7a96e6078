package ranktable

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"unicode/utf8"
)

const maxServerID = 64

func parse(data []byte) (*Table, error) {
	f, err := decode(data)
	if err != nil {
		return nil, err
	}
	if f.Version == "" && len(f.Groups) > 0 {
		return parseGroups(f)
	}
	if err := f.checkHeader(); err != nil {
		return nil, err
	}
	t := &Table{Version: string(f.Version), SuperPods: len(f.SuperPods)}
	byID := map[scalar]int{}
	for i, listed := range f.Servers {
		raw := listed.fields
		s, err := raw.server()
		if err != nil {
			return nil, fmt.Errorf("server_list[%d].%w", i, err)
		}
		if first, twice := byID[raw.ID]; twice {
			return nil, fmt.Errorf("server_list[%d] and [%d] both have server_id %v", first, i, raw.ID)
		}
		byID[raw.ID] = i
		t.Servers = append(t.Servers, s)
	}
	if err := t.placeInSuperPods(f.SuperPods, byID); err != nil {
		return nil, err
	}
	return t, t.order()
}

// order sorts the servers, whose devices are sorted, by their ranks, and checks the whole.
func (t *Table) order() error {
	slices.SortStableFunc(t.Servers, func(a, b Server) int { return a.Devices[0].Rank - b.Devices[0].Rank })
	return cmp.Or(t.checkRanks(), t.checkAddresses())
}

func (f *fileJSON) checkStatus() error {
	switch f.Status {
	case "completed":
		return nil
	case "initializing":
		return errors.New(`status is still "initializing"; start the program once it is "completed"`)
	case "":
		return errors.New(`status is missing; it must be "completed"`)
	}
	return fmt.Errorf(`status is %v; it must be "completed"`, f.Status)
}

func (f *fileJSON) checkHeader() error {
	switch status := f.checkStatus(); {
	case f.Status == "initializing":
		return status
	case f.Version == "":
		return errors.New(`version is missing; it must be "1.0" or "1.2", unless the table has a group_list`)
	case f.Version != "1.0" && f.Version != "1.2":
		return fmt.Errorf("version is %v, and %w", f.Version, ErrVersion)
	case status != nil:
		return status
	case len(f.Servers) == 0 && len(f.Groups) > 0:
		return errors.New("server_list is missing; a table with a group_list has no version")
	case len(f.Servers) == 0:
		return errors.New("server_list is missing or empty")
	case f.ServerCount == "" && f.Version == "1.0":
		return errors.New("server_count is missing")
	}
	return f.ServerCount.counts("server_count", len(f.Servers), "server_list")
}

func checkServerID(id scalar) error {
	switch {
	case id == "":
		return errors.New("server_id is missing")
	case utf8.RuneCountInString(string(id)) > maxServerID:
		return fmt.Errorf("server_id is longer than %d characters", maxServerID)
	}
	return nil
}

func (raw serverJSON) server() (Server, error) {
	s := Server{ID: string(raw.ID)}
	if err := checkServerID(raw.ID); err != nil {
		return s, err
	}
	if len(raw.Devices) == 0 {
		return s, errors.New("device is missing or empty")
	}
	host, err := raw.HostIP.addr("host_ip")
	if err != nil {
		return s, err
	}
	// Cluster tools add container_ip. HCCL does not read it, so a placeholder there is no fault.
	container, _ := raw.ContainerIP.addr("container_ip")
	s.Addr = cmp.Or(container, host)

	ids, hostPorts := map[int]bool{}, map[int]bool{}
	for i, rawDevice := range raw.Devices {
		d, hostPort, err := rawDevice.fields.device()
		switch {
		case err != nil:
			return s, fmt.Errorf("device[%d].%w", i, err)
		case ids[d.ID]:
			return s, fmt.Errorf("device[%d].device_id %d appears twice on this server", i, d.ID)
		case hostPort != 0 && hostPorts[hostPort]:
			return s, fmt.Errorf("device[%d].host_port %d appears twice on this server", i, hostPort)
		}
		ids[d.ID], hostPorts[hostPort] = true, true
		s.Devices = append(s.Devices, d)
	}
	slices.SortFunc(s.Devices, func(a, b Device) int { return a.Rank - b.Rank })
	return s, nil
}

func (raw deviceJSON) device() (d Device, hostPort int, err error) {
	var errs [7]error
	d.ID, errs[0] = raw.ID.number("device_id")
	d.Rank, errs[1] = raw.Rank.number("rank_id")
	d.Addr, errs[2] = raw.IP.addr("device_ip")
	_, errs[3] = raw.Port.port("device_port")
	hostPort, errs[4] = raw.HostPort.port("host_port")
	_, errs[5] = raw.BackupIP.addr("backup_device_ip")
	_, errs[6] = raw.BackupPort.port("backup_device_port")
	return d, hostPort, cmp.Or(errs[:]...)
}

func (t *Table) placeInSuperPods(pods []item[superPodJSON], servers map[scalar]int) error {
	seen := map[scalar]bool{}
	for i, listed := range pods {
		pod := listed.fields
		switch {
		case pod.ID == "":
			return fmt.Errorf("super_pod_list[%d].super_pod_id is missing", i)
		case seen[pod.ID]:
			return fmt.Errorf("super_pod_list[%d].super_pod_id %v appears twice", i, pod.ID)
		}
		seen[pod.ID] = true
		for _, member := range pod.Servers {
			at, known := servers[member.fields.ID]
			switch {
			case !known:
				return fmt.Errorf("super_pod_list[%d] has server_id %v, which is not in server_list", i, member.fields.ID)
			case t.Servers[at].SuperPod != "":
				return fmt.Errorf("super_pod_list has server_id %v twice", member.fields.ID)
			}
			t.Servers[at].SuperPod = string(pod.ID)
		}
	}
	return nil
}

func (t *Table) checkRanks() error {
	owners := map[int]string{}
	for _, s := range t.Servers {
		for _, d := range s.Devices {
			if first, twice := owners[d.Rank]; twice {
				return fmt.Errorf("rank_id %d appears twice, on %s", d.Rank, serverNames(first, s.ID))
			}
			owners[d.Rank] = s.ID
		}
	}
	for rank := range len(owners) {
		if owners[rank] == "" {
			return fmt.Errorf("no device has rank_id %d; %d devices must have ranks 0 to %d", rank, len(owners), len(owners)-1)
		}
	}
	for _, s := range t.Servers {
		for i, d := range s.Devices {
			if rank := s.Devices[0].Rank + i; d.Rank != rank {
				return fmt.Errorf("the ranks of %s interleave at rank_id %d; each server needs one run", serverNames(s.ID, owners[rank]), rank)
			}
		}
	}
	return nil
}

// checkAddresses leaves it to HCCL to say when device_ip is required, since that depends on the product.
func (t *Table) checkAddresses() error {
	ranks := map[netip.Addr]int{}
	for _, s := range t.Servers {
		for _, d := range s.Devices {
			if first, twice := ranks[d.Addr]; twice && d.Addr.IsValid() {
				return fmt.Errorf("ranks %d and %d both have device_ip %v", first, d.Rank, d.Addr)
			}
			ranks[d.Addr] = d.Rank
		}
	}
	return nil
}

func serverNames(a, b string) string {
	if a == b {
		return fmt.Sprintf("server %q", a)
	}
	return fmt.Sprintf("servers %q and %q", a, b)
}
