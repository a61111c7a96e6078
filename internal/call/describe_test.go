package call

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRanks(t *testing.T) {
	assert.Equal(t, "rank 3", Ranks([]int{3}))
	assert.Equal(t, "ranks [1 2 4-9 11]", Ranks([]int{1, 2, 4, 5, 6, 7, 8, 9, 11}))
	assert.Equal(t, "ranks [7 0 1 2 3]", Ranks([]int{7, 0, 1, 2, 3}))
	var even []int
	for i := range 100 {
		even = append(even, 2*i)
	}
	assert.Contains(t, Ranks(even), " 62 and 68 more]")
}
