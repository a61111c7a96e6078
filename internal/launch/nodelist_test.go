package launch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var nodeLists = map[string]struct {
	first   string
	several bool
}{
	"vm":                     {"vm", false},
	"n[007]":                 {"n007", false},
	"n[3-3]":                 {"n3", false},
	"a,b":                    {"a", true},
	"n[08-11,15],gpu7":       {"n08", true},
	"gpu7,n[08-11]":          {"gpu7", true},
	"n[9-10]":                {"n9", true},
	"n[3,1]":                 {"n3", true},
	"r[1-2]n[01-02]":         {"r1n01", true},
	"r[1]n[01-02]":           {"r1n01", true},
	"n[1-2]-ib.example":      {"n1-ib.example", true},
	"10.0.0.[5-9]":           {"10.0.0.5", true},
	"n[0-99999999999999999]": {"n0", true},
}

var badNodeLists = []string{"", ",", "a,", "a,,b", "n[", "n]", "n[]", "n[1,]", "n[2-1]", "n[a-b]", "n[1-2-3]", "n[[1]]", "n[+1]", "a b", "a,n[1"}

func TestFirstNode(t *testing.T) {
	for list, want := range nodeLists {
		first, several, err := firstNode(list)
		require.NoError(t, err, list)
		assert.Equal(t, want.first, first, list)
		assert.Equal(t, want.several, several, list)
	}
	for _, list := range badNodeLists {
		_, _, err := firstNode(list)
		assert.Error(t, err, list)
	}
	_, _, err := firstNode(strings.Repeat("a,", maxNodeList) + "a")
	assert.ErrorContains(t, err, "longer than")
}

func FuzzFirstNode(f *testing.F) {
	for list := range nodeLists {
		f.Add(list)
	}
	for _, list := range badNodeLists {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		first, _, err := firstNode(list)
		if err != nil {
			return
		}
		// The name is a list of one, and stays first when more follow.
		again, several, err := firstNode(first)
		require.NoError(t, err)
		require.Equal(t, first, again)
		require.False(t, several)
		again, several, err = firstNode(list + ",z")
		require.NoError(t, err)
		require.Equal(t, first, again)
		require.True(t, several)
	})
}
