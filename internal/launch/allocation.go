package launch

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"strings"
)

// unusedAllocation describes what a scheduler gave to a process that no launcher started, if that is room for peers.
func unusedAllocation(e env) (warning string, severalHosts bool) {
	const format = "%s allocated %d %s, but %s did not start this process, so it runs alone"
	pbs, _ := e.hostFile("PBS_NODEFILE")
	lsf := len(strings.Fields(e.get("LSB_MCPU_HOSTS"))) / 2 // names and counts, in turn
	if lsf == 0 {
		listed, _ := e.hostFile("LSB_DJOB_RANKFILE")
		lsf = len(listed)
	}
	nodes := cmp.Or(e.count("SLURM_JOB_NUM_NODES"), e.count("SLURM_NNODES"))
	switch tasks := e.count("SLURM_NTASKS"); {
	case nodes > 1:
		return fmt.Sprintf(format, "Slurm", nodes, "hosts", "srun"), true
	case tasks > 1:
		return fmt.Sprintf(format, "Slurm", tasks, "tasks", "srun"), false
	case len(pbs) > 1:
		return fmt.Sprintf(format, "PBS", len(pbs), "hosts", "mpiexec"), true
	case lsf > 1:
		return fmt.Sprintf(format, "LSF", lsf, "hosts", "jsrun or mpirun"), true
	case e.has("PE_HOSTFILE") && e.count("NHOSTS") > 1:
		return fmt.Sprintf(format, "Grid Engine", e.count("NHOSTS"), "hosts", "mpirun"), true
	case e.has("FLUX_URI"): // no variable tells an instance's size
		return "this process is in a Flux instance, but flux run did not start it, so it runs alone", false
	}
	return "", false
}

// maxHostFile is the size of the largest host file that is read: room for about a million slots.
const maxHostFile = 32 << 20

type listedHost struct {
	name  string
	slots int
}

// hostFile reads the scheduler's file that a variable names, with a host's name for each slot. It returns each host
// once, in order, and at least one.
func (e env) hostFile(variable string) ([]listedHost, error) {
	if !e.has(variable) {
		return nil, fmt.Errorf("%s is not set", variable)
	}
	listed, err := readHostFile(e(variable))
	if err != nil {
		return nil, fmt.Errorf("%s cannot be used (%w)", variable, err)
	}
	return listed, nil
}

func readHostFile(path string) ([]listedHost, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular(): // opening a pipe could block for ever
		return nil, fmt.Errorf("%q is not a regular file", path)
	case info.Size() > maxHostFile:
		return nil, fmt.Errorf("%q is larger than the limit of %d MiB", path, maxHostFile>>20)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var listed []listedHost
	places := map[string]int{}
	lines := bufio.NewScanner(f)
	for n := 1; lines.Scan(); n++ {
		name := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if name == "" {
			continue
		}
		if _, seen := places[name]; !seen {
			if _, err := parseHost(name); err != nil {
				return nil, fmt.Errorf("line %d of %q is %.80q, which is not a host's name", n, path, name)
			}
			places[name], listed = len(listed), append(listed, listedHost{name: name})
		}
		listed[places[name]].slots++
	}
	if lines.Err() == nil && len(listed) == 0 {
		return nil, fmt.Errorf("%q lists no host", path)
	}
	return listed, lines.Err()
}
