package comm

// turns lets the jobs of several communicators use the device one at a time, in the order of their issue.
type turns struct {
	turn    *job    // the job that has the turn, or nil
	waiting jobList // for it

	_ [128]byte // keeps another goroutine rank's off these cache lines
}

// requestTurnLocked gives j the turn now, or after all the jobs that asked before it.
func (t *turns) requestTurnLocked(j *job) {
	if t.turn == nil {
		t.turn = j
	} else {
		t.waiting.push(j)
	}
}

// yieldTurnLocked ends j's turn, or its wait for one.
func (t *turns) yieldTurnLocked(j *job) {
	if t.turn != j {
		t.waiting.remove(j)
	} else if t.turn = t.waiting.first(); t.turn != nil {
		t.waiting.remove(t.turn)
		t.turn.comm.changed.Broadcast()
	}
}
