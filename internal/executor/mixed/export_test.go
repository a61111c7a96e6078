package mixed

import "testing"

// UseChunks sets the size of a chunk until the end of t, which must not be parallel.
func UseChunks(t *testing.T, bytes int) {
	old := chunkBytes
	chunkBytes = bytes
	t.Cleanup(func() { chunkBytes = old })
}
