package ranktable

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
)

type fileJSON struct {
	Status      scalar               `json:"status"`
	Version     scalar               `json:"version"`
	ServerCount scalar               `json:"server_count"`
	Servers     []item[serverJSON]   `json:"server_list"`
	SuperPods   []item[superPodJSON] `json:"super_pod_list"`

	DeployMode *scalar           `json:"deploy_mode"`
	GroupCount scalar            `json:"group_count"`
	Groups     []item[groupJSON] `json:"group_list"`
}

type serverJSON struct {
	ID          scalar             `json:"server_id"`
	HostIP      scalar             `json:"host_ip"`
	ContainerIP scalar             `json:"container_ip"`
	Devices     []item[deviceJSON] `json:"device"`
}

type deviceJSON struct {
	ID         scalar `json:"device_id"`
	Rank       scalar `json:"rank_id"`
	IP         scalar `json:"device_ip"`
	Port       scalar `json:"device_port"`
	HostPort   scalar `json:"host_port"`
	BackupIP   scalar `json:"backup_device_ip"`
	BackupPort scalar `json:"backup_device_port"`
}

type superPodJSON struct {
	ID      scalar             `json:"super_pod_id"`
	Servers []item[memberJSON] `json:"server_list"`
}

type memberJSON struct {
	ID scalar `json:"server_id"`
}

// An item is an object in a list. Anything else there ends the decoding at once, and so takes no memory.
type item[T any] struct{ fields *T }

// UnmarshalJSON takes an object.
func (i *item[T]) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return &json.UnmarshalTypeError{Value: "null", Type: reflect.TypeFor[T]()}
	}
	return json.Unmarshal(data, &i.fields)
}

// maxObjects bounds memory: a file of nothing but empty objects would decode to forty times its size.
const maxObjects = 1 << 19

func decode(data []byte) (*fileJSON, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff")) // HCCL reads the same file, and only as UTF-8
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New("it is empty")
	case bytes.Count(data, []byte("{")) > maxObjects:
		return nil, fmt.Errorf("it has more entries than the limit of %d", maxObjects)
	}
	line := func(offset int64) int { return 1 + bytes.Count(data[:min(int(offset), len(data))], []byte("\n")) }
	f := new(fileJSON)
	err := json.Unmarshal(data, f)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: not valid JSON in UTF-8: %w", line(max(0, syntax.Offset-1)), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := "a string"
		switch wrong.Type.Kind() {
		case reflect.Slice:
			want = "a list"
		case reflect.Struct:
			want = "an object"
		default:
		}
		return nil, fmt.Errorf("%s is a JSON %s where %s belongs", cmp.Or(wrong.Field, "the table"), wrong.Value, want)
	}
	return f, err
}

// A scalar is a field's text, empty if the field is absent. The vendor's examples quote numbers; generated tables may not.
type scalar string

// UnmarshalJSON takes a string, a number or null.
func (s *scalar) UnmarshalJSON(data []byte) error {
	text := string(data)
	if c := data[0]; c != '-' && (c < '0' || c > '9') {
		text = ""
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	*s = scalar(strings.TrimSpace(text))
	return nil
}

// String quotes the text, cut short if it is long.
func (s scalar) String() string { return fmt.Sprintf("%.80q", string(s)) }

func (s scalar) number(field string) (int, error) {
	if s == "" {
		return 0, fmt.Errorf("%s is missing", field)
	}
	n, err := strconv.ParseUint(string(s), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is %v; it must be a whole number from 0 to %d", field, s, math.MaxInt32)
	}
	return int(n), nil
}

// counts checks that the field, if present, is the length of a list.
func (s scalar) counts(field string, length int, list string) error {
	if s == "" {
		return nil
	}
	count, err := s.number(field)
	if err == nil && count != length {
		return fmt.Errorf("%s is %d, but %s has %d", field, count, list, length)
	}
	return err
}

// port returns 0 for an absent field.
func (s scalar) port(field string) (int, error) {
	n, err := strconv.ParseUint(string(s), 10, 16)
	if s != "" && (err != nil || n == 0) {
		return 0, fmt.Errorf("%s is %v; it must be a port from 1 to 65535", field, s)
	}
	return int(n), nil
}

// addr returns the zero Addr for an absent field.
func (s scalar) addr(field string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(string(s))
	if s != "" && err != nil {
		return addr, fmt.Errorf("%s is %v; it must be an IPv4 or IPv6 address", field, s)
	}
	return addr.Unmap(), nil
}
