package ranktable

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The older form of table has no version, and lists instances in groups. With deploy_mode, an instance is one rank and
// has its rank_id. Without it, an instance is a pod, and ranks go by server_id as text and then by device_id.

type groupJSON struct {
	InstanceCount scalar               `json:"instance_count"`
	Instances     []item[instanceJSON] `json:"instance_list"`
}

type instanceJSON struct {
	Rank    scalar             `json:"rank_id"`
	Pod     scalar             `json:"pod_name"`
	Server  scalar             `json:"server_id"`
	Devices []item[deviceJSON] `json:"devices"`
}

func parseGroups(f *fileJSON) (*Table, error) {
	if err := cmp.Or(f.checkStatus(), f.GroupCount.counts("group_count", len(f.Groups), "group_list")); err != nil {
		return nil, err
	}
	byServer := map[scalar][]Device{}
	pods := map[scalar]bool{}
	inPods := f.DeployMode == nil
	for g, listed := range f.Groups {
		group := listed.fields
		if len(group.Instances) == 0 {
			return nil, fmt.Errorf("group_list[%d].instance_list is missing or empty", g)
		}
		if err := group.InstanceCount.counts("instance_count", len(group.Instances), "instance_list"); err != nil {
			return nil, fmt.Errorf("group_list[%d].%w", g, err)
		}
		for i, listed := range group.Instances {
			instance := listed.fields
			devices, err := instance.devices(inPods)
			if err == nil && inPods && pods[instance.Pod] {
				err = fmt.Errorf("pod_name %v appears twice", instance.Pod)
			}
			if err != nil {
				return nil, fmt.Errorf("group_list[%d].instance_list[%d].%w", g, i, err)
			}
			pods[instance.Pod], byServer[instance.Server] = true, append(byServer[instance.Server], devices...)
		}
	}

	t, next := new(Table), 0
	for _, id := range slices.Sorted(maps.Keys(byServer)) {
		devices := byServer[id]
		slices.SortFunc(devices, func(a, b Device) int { return a.ID - b.ID })
		for i := range devices {
			if i > 0 && devices[i].ID == devices[i-1].ID {
				return nil, fmt.Errorf("device_id %d appears twice on server %v", devices[i].ID, id)
			}
			if inPods {
				devices[i].Rank, next = next, next+1
			}
		}
		slices.SortFunc(devices, func(a, b Device) int { return a.Rank - b.Rank })
		t.Servers = append(t.Servers, Server{ID: string(id), Devices: devices})
	}
	return t, t.order()
}

func (raw instanceJSON) devices(inPod bool) ([]Device, error) {
	switch err := checkServerID(raw.Server); {
	case err != nil:
		return nil, err
	case len(raw.Devices) == 0:
		return nil, errors.New("devices is missing or empty")
	case inPod && raw.Pod == "":
		return nil, errors.New("pod_name is missing; a table that goes by rank_id needs deploy_mode")
	case !inPod && len(raw.Devices) > 1:
		return nil, errors.New("devices has several entries, but with deploy_mode an instance is one rank")
	}
	template := Device{Pod: string(raw.Pod)}
	if !inPod {
		rank, err := raw.Rank.number("rank_id")
		if err != nil {
			return nil, err
		}
		template = Device{Rank: rank}
	}
	devices := slices.Repeat([]Device{template}, len(raw.Devices))
	for i, listed := range raw.Devices {
		var idErr, addrErr error
		devices[i].ID, idErr = listed.fields.ID.number("device_id")
		devices[i].Addr, addrErr = listed.fields.IP.addr("device_ip")
		if err := cmp.Or(idErr, addrErr); err != nil {
			return nil, fmt.Errorf("devices[%d].%w", i, err)
		}
	}
	return devices, nil
}
