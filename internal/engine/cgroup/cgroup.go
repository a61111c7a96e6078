// Package cgroup reads the memory and CPU limits of this process's control groups, of version 1 or 2.
// The system calls that count memory and cores report the whole host's.
package cgroup

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Limit is the tightest of a cgroup and its ancestors. The zero value is no limit.
type Limit struct {
	Amount int64
	Group  uint64 // equal in the processes of this host that share the limit
}

// Limits are a process's.
type Limits struct {
	Memory     Limit // bytes of RAM
	WithSwap   Limit // bytes of RAM and swap together; none where swap is not limited
	Millicores Limit // processor time, of which 1000 is one core's
}

var latest struct {
	sync.Mutex
	Limits
	at time.Time
}

// Current returns this process's limits. They can change, so they are read again once they are a second old.
func Current() Limits {
	latest.Lock()
	defer latest.Unlock()
	if time.Since(latest.at).Abs() > time.Second {
		latest.Limits, latest.at = Read(os.DirFS("/")), time.Now()
	}
	return latest.Limits
}

// Read returns the limits that a file system shows. What cannot be read is no limit.
func Read(root fs.FS) (l Limits) {
	r := reader{root}
	groups, mounts := r.text("proc/self/cgroup"), r.text("proc/self/mountinfo")
	swap := int64(-1)
	for _, dir := range folders(groups, mounts, "memory") {
		r.tighten(&l.Memory, dir, max(r.number(dir, "memory.max", 0), r.number(dir, "memory.limit_in_bytes", 0)))
		r.tighten(&l.WithSwap, dir, r.number(dir, "memory.memsw.limit_in_bytes", 0))
		if n := r.number(dir, "memory.swap.max", 0); n >= 0 && (swap < 0 || n < swap) {
			swap = n
		}
	}
	if swap >= 0 && l.Memory.Amount > 0 {
		l.WithSwap = Limit{l.Memory.Amount + swap, l.Memory.Group}
	}
	for _, dir := range folders(groups, mounts, "cpu") {
		quota := max(r.number(dir, "cpu.max", 0), r.number(dir, "cpu.cfs_quota_us", 0))
		period := max(r.number(dir, "cpu.max", 1), r.number(dir, "cpu.cfs_period_us", 0))
		if quota > 0 && period > 0 {
			r.tighten(&l.Millicores, dir, 1000*quota/period)
		}
	}
	return l
}

// Total returns the RAM and swap that the process may use together, on a host with that much swap.
func (l Limits) Total(swap int64) Limit {
	all := Limit{l.Memory.Amount + swap, l.Memory.Group}
	if l.Memory.Amount == 0 || l.WithSwap.Amount > 0 && l.WithSwap.Amount < all.Amount {
		return l.WithSwap
	}
	return all
}

// folders returns those of a controller's cgroup and of its visible ancestors, innermost first.
func folders(groups, mounts, controller string) (dirs []string) {
	has := func(list string) bool { return slices.Contains(strings.Split(list, ","), controller) }
	own, v1 := "", false
	for line := range strings.Lines(groups) { // number:controllers:path, with no controllers in version 2
		if f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(f) == 3 && !v1 && (f[1] == "" || has(f[1])) {
			own, v1 = f[2], f[1] != ""
		}
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(mounts) { // id parent device root point options... - type source options
		before, after, _ := strings.Cut(line, " - ")
		where, what := strings.Fields(before), strings.Fields(after)
		if len(where) < 5 || len(what) < 3 || v1 && (what[0] != "cgroup" || !has(what[2])) || !v1 && what[0] != "cgroup2" {
			continue
		}
		below, inside := strings.CutPrefix(own+"/", strings.TrimSuffix(unescape(where[3]), "/")+"/")
		if !inside || strings.HasPrefix(below, "../") {
			continue
		}
		var found []string
		for rest := path.Clean(below); ; rest = path.Dir(rest) {
			if found = append(found, path.Join(".", unescape(where[4]), rest)); rest == path.Dir(rest) {
				break
			}
		}
		if len(found) >= len(dirs) { // a later mount may hide an earlier one
			dirs = found
		}
	}
	return dirs
}

type reader struct{ root fs.FS }

func (r reader) text(name string) string {
	b, _ := fs.ReadFile(r.root, name)
	return string(b)
}

// number returns a file's word at that index, or -1 if it is missing or stands for no limit.
func (r reader) number(dir, file string, index int) int64 {
	if words := strings.Fields(r.text(path.Join(dir, file))); index < len(words) {
		if n, err := strconv.ParseInt(words[index], 10, 64); err == nil && n < math.MaxInt64/1024 {
			return n
		}
	}
	return -1
}

// tighten takes the limit of dir, unless l is tighter. Of two equal ones, the outer is shared by more processes.
func (r reader) tighten(l *Limit, dir string, amount int64) {
	if amount > 0 && (l.Amount == 0 || amount <= l.Amount) {
		*l = Limit{Amount: amount}
		if info, err := fs.Stat(r.root, dir); err == nil {
			l.Group = inode(info)
		}
	}
}
