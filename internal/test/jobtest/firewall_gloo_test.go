//go:build linux && netns && gloo

package jobtest

import "testing"

func TestNetworkObstaclesOnGloo(t *testing.T) {
	meet(t, nil, []string{"GOCCL_BACKEND=gloo"}, "refused", "MTU later")
}

// Gloo then takes over the descriptors. With no checks, no other connection carries anything.
func TestNetworkObstaclesOnGlooAlone(t *testing.T) {
	meet(t, nil, []string{"GOCCL_BACKEND=gloo", "GOCCL_ENCRYPT=off", "GOCCL_CHECK=off"}, "dropped", "reset later", "forgotten", "MTU later")
}

func TestNetworkOneOfTwoLinksFailsOnGloo(t *testing.T) {
	outliveEachLink(t, "silent", "GOCCL_BACKEND=gloo")
}
