package ccl

// Place is where a rank runs.
type Place struct {
	// Node numbers the communicator's hosts from 0, in the order of their first ranks, so it is a color for [Comm.Split].
	// Ranks of one node can share memory. Containers with networks of their own are different nodes.
	Node    int
	Host    string // the host's name, which two nodes may share
	Backend string // as that rank's [Comm.Backend]
	Device  int    // as that rank's [Comm.Device]
}

// Place returns where a rank of c runs. It is local, and works on a broken communicator.
// If rank is out of range, Node and Device are -1.
func (c *Comm) Place(rank int) Place {
	if rank < 0 || rank >= c.Size() {
		return Place{Node: -1, Device: -1}
	}
	m, backend := c.c.Member(rank)
	return Place{Node: m.Node, Host: m.Name, Backend: backend, Device: m.Device}
}
