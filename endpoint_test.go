package ccl_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/test/simulator"
)

func newEndpoint(t *testing.T, backend hal.Backend, opts ...ccl.Option) *ccl.Endpoint {
	e, err := ccl.NewEndpoint(t.Context(), append(opts, func(s *config.Settings) { s.Instance = backend })...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

func TestAnEndpointKeepsItsDeviceAndMemoryUntilClose(t *testing.T) {
	t.Setenv("LOCAL_RANK", "3") // and nothing else, which Init would refuse
	ctx, backend, alone := t.Context(), simulator.New(simulator.Library{}), ccl.Meeting{Size: 1}
	e := newEndpoint(t, backend)
	first, err := e.Join(ctx, alone)
	require.NoError(t, err)
	child, err := first.Split(ctx, 0, 0)
	require.NoError(t, err)
	fork, err := first.Fork(ctx)
	require.NoError(t, err)
	kept, err := first.Alloc(1, ccl.Int32)
	require.NoError(t, err)
	require.NoError(t, first.Copy(ctx, kept, ccl.Slice([]int32{7})))

	second, err := e.Join(ctx, alone)
	require.NoError(t, err)
	assert.ErrorIs(t, child.Err(), ccl.ErrAborted)
	assert.ErrorIs(t, fork.Err(), ccl.ErrAborted)
	assert.Equal(t, 3, second.Device())
	got := []int32{0}
	require.NoError(t, second.AllReduce(ctx, ccl.Slice(got), kept, ccl.Sum))
	assert.Equal(t, []int32{7}, got)

	require.NoError(t, e.Close())
	live, _ := backend.Usage()
	assert.Zero(t, live)
	assert.NoError(t, backend.Fault())
	_, err = e.Join(ctx, alone)
	assert.ErrorIs(t, err, ccl.ErrInvalid)
}

type abortless struct{ simulator.Accelerator }

func (a abortless) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := a.Accelerator.Open(ctx, cfg)
	return struct{ hal.Conn }{conn}, err
}

func TestAnEndpointRefusesADeviceThatCannotAbort(t *testing.T) {
	_, err := newEndpoint(t, abortless{simulator.New(simulator.Library{})}).Join(t.Context(), ccl.Meeting{Size: 1})
	assert.ErrorIs(t, err, ccl.ErrUnsupported)
	assert.ErrorContains(t, err, "cannot abort")
}

func TestEndpointsOfOneUserSignAlikeWithoutAToken(t *testing.T) {
	signature := func(home string, opts ...ccl.Option) []byte {
		for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
			t.Setenv(name, home)
		}
		sign, err := newEndpoint(t, nil, opts...).Signer()
		require.NoError(t, err)
		return sign([]byte("text"))
	}
	mine, theirs, none := t.TempDir(), t.TempDir(), ccl.WithToken("")
	first := signature(mine, none)
	assert.Equal(t, first, signature(mine, none))
	assert.NotEqual(t, first, signature(theirs, none))
	assert.Equal(t, signature(mine, ccl.WithToken("given")), signature(theirs, ccl.WithToken("given")))
}

func TestAnEndpointTakesTheLocalRankOfALauncherThatGivesNoAddress(t *testing.T) {
	for name, value := range map[string]string{"RANK": "6", "SIZE": "8", "LOCAL_RANK": "2", "LOCAL_SIZE": "4"} {
		t.Setenv("OMPI_COMM_WORLD_"+name, value)
	}
	c, err := newEndpoint(t, simulator.New(simulator.Library{})).Join(t.Context(), ccl.Meeting{Size: 1})
	require.NoError(t, err)
	assert.Equal(t, 2, c.Device())
}
