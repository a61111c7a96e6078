package ccl

// Encrypted reports whether ccl's own TCP connections between these ranks use TLS, as those between hosts do by default.
// Shared memory, and the connections of an accelerator's library, are never encrypted.
func (c *Comm) Encrypted() bool { return !c.absent() && c.c.Encrypted() }
