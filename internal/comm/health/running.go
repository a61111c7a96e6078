package health

import "slices"

// Running words the running call, if there is one, and gives the world ranks that it is known to wait for in the end.
func (s *State) Running() (call string, awaits []int) {
	if s.running == nil || len(s.running.Ops) == 0 {
		return "", nil
	}
	return cutText(s.running.describe(), maxCallText), slices.Clone(s.current().awaits)
}
