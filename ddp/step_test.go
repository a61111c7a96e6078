package ddp_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func TestAverage(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 7} {
		for name, tr := range map[string]trial{
			"plain": {}, "overlapped": {overlap: true}, "device": {device: true, overlap: true}, "bfloat16": {bfloat16: true, device: true},
		} {
			t.Run(fmt.Sprint(name, "/", ranks), func(t *testing.T) {
				tr.shapes, tr.samples = mixedShapes, steps(ranks)
				onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error { return tr.run(ctx, t, c) })
			})
		}
	}
}

// These lengths cross the chunks in which the host scales and sums.
func TestLongTensors(t *testing.T) {
	for _, bfloat16 := range []bool{false, true} {
		tr := trial{shapes: []shape{{70_001, ccl.Float32}, {530_001, ccl.Float64}}, samples: [][]int{{2, 5}}}
		tr.device, tr.bfloat16 = true, bfloat16
		ccltest.Run(t, ccltest.Job{Ranks: 2, Product: "atlas-300i-duo"}, func(ctx context.Context, c *ccl.Comm) error {
			return tr.run(ctx, t, c)
		})
	}
}

func TestEveryProduct(t *testing.T) {
	require.NotEmpty(t, matrix.Products())
	for _, product := range matrix.Products() {
		for _, ranks := range []int{2, 5} {
			t.Run(fmt.Sprint(product.Name, "/", ranks), func(t *testing.T) {
				ccltest.Run(t, ccltest.Job{Ranks: ranks, Product: product.Name}, func(ctx context.Context, c *ccl.Comm) error {
					return everything(ctx, t, c)
				})
			})
		}
	}
}

func everything(ctx context.Context, t *testing.T, c *ccl.Comm) error {
	for _, tr := range []trial{{overlap: true, device: true}, {bfloat16: true}} {
		tr.shapes, tr.samples = mixedShapes, steps(c.Size())
		if err := tr.run(ctx, t, c); err != nil {
			return err
		}
	}
	return errors.Join(exchangeBytes(ctx, t, c), averageMetrics(ctx, t, c), updateMixedTypes(ctx, t, c, manner{device: true}))
}

func TestSeveralHosts(t *testing.T) {
	hosts := func(s *config.Settings) { s.Host = func(rank int) string { return fmt.Sprint("host", rank/2) } }
	onRanks(t, 4, func(ctx context.Context, c *ccl.Comm) error { return everything(ctx, t, c) }, hosts)
}

// AIV serves only inference, so the strict policy tells the two workloads apart.
func TestAsksAsTraining(t *testing.T) {
	job := ccltest.Job{Ranks: 2, Product: "atlas-800t-a2", Options: []ccl.Option{ccl.WithMode("AIV"), ccl.WithPolicy("strict")}}
	ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error {
		_, err := ddp.New(ctx, c, []ddp.Param{param("w", 4)})
		assert.ErrorIs(t, err, ccl.ErrUnsupported)
		assert.ErrorContains(t, err, "inference")
		x := ccl.Slice([]float32{1})
		return c.AllReduce(ctx, x, x, ccl.Sum)
	})

	// So does each later call of the model. Here the policy lets it run, and ccl warns.
	var log bytes.Buffer
	job.Options = []ccl.Option{ccl.WithMode("AIV"), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))}
	ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error {
		m, err := ddp.New(ctx, c, []ddp.Param{param("w", 4)})
		if err != nil {
			return err
		}
		return m.Average(ctx, 1)
	})
	assert.Regexp(t, `(?i)allreduce.*inference only`, log.String())
}

// allReduces reports those of rank 0, as "count type op".
func allReduces(seen func(string)) ccl.Option {
	return func(s *config.Settings) {
		s.Intercept = func(_ context.Context, rank int, ops []hal.Op) error {
			if op := ops[0]; rank == 0 && op.Kind == hal.AllReduce {
				seen(fmt.Sprint(op.Count, " ", op.DType, " ", op.Reduce))
			}
			return nil
		}
	}
}

func TestWhatTravels(t *testing.T) {
	for _, test := range []struct {
		product  string
		bfloat16 bool
		want     []string
	}{
		{"nvidia", false, []string{"1000 float32 avg", "2 float64 avg", "230 float32 avg", "110 float32 avg"}},
		{"nvidia", true, []string{"1000 bfloat16 avg", "342 bfloat16 avg"}},
		{"atlas-a2", true, []string{"1000 bfloat16 sum", "342 bfloat16 sum"}},
	} {
		var got []string
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			double := ddp.Param{Value: ccl.Slice(make([]float64, 2)), Grad: ccl.Slice(make([]float64, 2))}
			params := []ddp.Param{param("", 10), param("", 100), param("", 200), double, param("", 1000), param("", 30)}
			m, err := ddp.New(ctx, c, params, smallBuckets, ddp.WithBFloat16(test.bfloat16))
			if err != nil {
				return err
			}
			return m.Average(ctx, 1)
		}, ccl.WithProduct(test.product), allReduces(func(s string) { got = append(got, s) }))
		assert.Equal(t, test.want, got)
	}
}

func TestBucketStartsWhenReady(t *testing.T) {
	started := make(chan string, 2)
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		m, err := ddp.New(ctx, c, []ddp.Param{param("a", 200), param("b", 100), param("c", 120)}, smallBuckets)
		if err != nil {
			return err
		}
		err = errors.Join(m.Begin(ctx, 1), m.Ready(2), m.Ready(1))
		if c.Rank() == 0 {
			select {
			case got := <-started:
				assert.Equal(t, "220 float32 avg", got)
			case <-time.After(30 * time.Second):
				t.Error("the bucket did not start before Wait")
			}
			assert.Empty(t, started)
		}
		return errors.Join(err, m.Wait())
	}, allReduces(func(s string) { started <- s }))
}

// Scaling by the sample count itself, or summing first, would overflow.
func TestLargeHalvesStayFinite(t *testing.T) {
	for _, product := range []string{"", "atlas-a2"} {
		ccltest.Run(t, ccltest.Job{Ranks: 2, Product: product}, func(ctx context.Context, c *ccl.Comm) error {
			data := encode(ccl.Float16, []float64{61440})
			m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: ccl.SliceAs(data, ccl.Float16)}})
			if err != nil {
				return err
			}
			err = errors.Join(m.Average(ctx, 100), m.Average(ctx, 100+200*c.Rank()))
			assert.Equal(t, []float64{61440}, decode(ccl.Float16, data))
			return err
		})
	}
}

// Weighting in the gradient's own type would round each rank's share of its smallest values to zero.
func TestSmallNarrowGradientsSurvive(t *testing.T) {
	for _, product := range []string{"", "atlas-a2"} {
		ccltest.Run(t, ccltest.Job{Ranks: 8, Product: product}, func(ctx context.Context, c *ccl.Comm) error {
			halves, brains, bytes := []uint16{3, 0x3c01}, []uint16{0x3fff, 0x3f81}, []uint8{1, 0x39}
			var params []ddp.Param
			for _, grad := range []ccl.Buffer{ccl.SliceAs(halves, ccl.Float16), ccl.SliceAs(brains, ccl.BFloat16), ccl.SliceAs(bytes, ccl.Float8E4M3)} {
				params = append(params, ddp.Param{Value: ccl.Slice(make([]float32, 2)), Grad: grad})
			}
			m, err := ddp.New(ctx, c, params)
			if err != nil {
				return err
			}
			err = errors.Join(m.Average(ctx, 16), m.Average(ctx, 16+c.Rank()%2))
			assert.Equal(t, []uint16{3, 0x3c01, 0x3fff, 0x3f81, 1, 0x39}, append(append(halves, brains...), uint16(bytes[0]), uint16(bytes[1])))
			return err
		})
	}
}

// NCCL's Avg divides first, so in these types it would round small gradients to zero.
func TestTypesOfSmallRangeAreAveragedAsFloat32(t *testing.T) {
	for _, dtype := range []ccl.DType{ccl.Float16, ccl.Float8E4M3, ccl.Float8E5M2} {
		var sent []string
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: onDevice(ctx, t, c, dtype, 1)}})
			if err != nil {
				return err
			}
			return m.Average(ctx, 1)
		}, allReduces(func(s string) { sent = append(sent, s) }))
		assert.Equal(t, []string{"1 float32 avg"}, sent, dtype)
	}
}

// Without labels, the caller's all-reduce would be added to a gradient of the same length.
func TestCallsOfTheCallerDoNotPairWithAStep(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		p, _, _ := floats("w", 4)
		m, err := ddp.New(ctx, c, []ddp.Param{p})
		if err = errors.Join(err, m.Average(ctx, 1), m.Average(ctx, 1), m.Begin(ctx, 1)); err != nil {
			return err
		}
		if c.Rank() == 1 {
			x := ccl.Slice(make([]float32, 4))
			err = c.AllReduce(ctx, x, x, ccl.Avg)
		}
		refused(t, cmp.Or(err, m.Wait()), ccl.ErrMismatch, "label")
		return nil
	})
}

// sliceContext cannot be compared.
type sliceContext struct {
	context.Context
	_ []int
}

func TestEachStepUsesItsOwnContext(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		m, err := ddp.New(ctx, c, []ddp.Param{param("w", 4)})
		if err != nil {
			return err
		}
		for range 2 {
			short, cancel := context.WithCancel(ctx)
			err = errors.Join(err, m.Average(short, 1), m.Average(sliceContext{Context: short}, 1), m.Average(sliceContext{Context: ctx}, 1))
			cancel()
		}
		return errors.Join(err, m.Average(ctx, 1))
	})
}

func TestRefusedStepsChangeNothing(t *testing.T) {
	errNaN := errors.New("the loss is NaN")
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		p, _, grad := floats("w", 1)
		grad[0] = float32(c.Rank())
		m, err := ddp.New(ctx, c, []ddp.Param{p})
		if err != nil {
			return err
		}
		other, err := ddp.New(ctx, c, []ddp.Param{param("v", 1)})
		if err != nil {
			return err
		}
		refused(t, m.Average(ctx, 1-c.Rank()), ccl.ErrInvalid, "rank 2 has -1 samples")
		refused(t, m.Average(ctx, 0), ccl.ErrInvalid, "no rank has any samples")
		refused(t, []*ddp.Model{m, other, m}[c.Rank()].Average(ctx, 1), ccl.ErrMismatch, "ranks 0 and 1 are averaging different models")

		switch c.Rank() {
		case 0:
			err = m.Average(ctx, 1)
		case 1:
			assert.NoError(t, m.Begin(ctx, 1))
			assert.ErrorIs(t, m.Ready(0), ddp.ErrStopped)
			err = m.Wait()
		case 2:
			err = m.Stop(ctx, errNaN)
			assert.ErrorIs(t, err, errNaN)
		}
		refused(t, err, ddp.ErrStopped, "ddp: training stopped by rank 2: the loss is NaN")
		refused(t, m.Stop(ctx, nil), ddp.ErrStopped, "no cause")

		assert.Equal(t, float32(c.Rank()), grad[0])
		err = m.Average(ctx, 1)
		assert.Equal(t, float32(1), grad[0])
		return err
	})
}

func TestAPeersReasonIsQuotedAndCut(t *testing.T) {
	for cause, want := range map[string]string{
		"la perte est égale à NaN":       "la perte est égale à NaN",
		"a\x1b[2J\nb":                    `"a\x1b[2J\nb"`,
		"\xff":                           `"\xff"`,
		"a" + strings.Repeat("é", 1<<19): "a" + strings.Repeat("é", 511) + "...",
	} {
		onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			m, err := ddp.New(ctx, c, []ddp.Param{param("w", 1)})
			if err != nil {
				return err
			}
			if c.Rank() == 1 {
				refused(t, m.Stop(ctx, errors.New(cause)), ddp.ErrStopped, cause)
			} else {
				assert.EqualError(t, m.Average(ctx, 1), "ddp: training stopped by rank 1: "+want)
			}
			return nil
		})
	}
}

func refused(t *testing.T, err, kind error, text string) {
	t.Helper()
	assert.ErrorIs(t, err, kind)
	assert.ErrorContains(t, err, text)
}

// The rank that fails keeps its communicator open until the other has been released.
func TestLocalFailureReleasesTheOthers(t *testing.T) {
	reasons := map[string]string{"stop within a step": "no more", "close within a step": "model was closed", "freed gradient": "not memory from"}
	for name, fail := range map[string]func(context.Context, *ccl.Comm, *ddp.Model, ccl.Buffer) error{
		"stop within a step": func(ctx context.Context, _ *ccl.Comm, m *ddp.Model, _ ccl.Buffer) error {
			return errors.Join(m.Begin(ctx, 1), m.Stop(ctx, errors.New("no more")))
		},
		"close within a step": func(ctx context.Context, _ *ccl.Comm, m *ddp.Model, _ ccl.Buffer) error {
			return errors.Join(m.Begin(ctx, 1), m.Close(), m.Wait())
		},
		"freed gradient": func(ctx context.Context, c *ccl.Comm, m *ddp.Model, grad ccl.Buffer) error {
			return errors.Join(c.Free(grad), m.Average(ctx, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var released sync.WaitGroup
			released.Add(1)
			made := make(chan struct{})
			onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
				if c.Rank() == 0 {
					defer released.Done()
				}
				grad, err := c.Alloc(4, ccl.Float32)
				assert.NoError(t, err)
				m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice(make([]float32, 4)), Grad: grad}, param("b", 4)})
				if err == nil {
					err = m.Average(ctx, 1) // allocates the bucket, which could otherwise take a freed gradient's address
				}
				if err != nil {
					return err
				}
				if c.Rank() == 0 {
					close(made)
					refused(t, m.Average(ctx, 1), ccl.ErrPeer, reasons[name])
				} else {
					<-made
					assert.Error(t, fail(ctx, c, m, grad))
					released.Wait()
				}
				return m.Close()
			})
		})
	}
}

// A rank dies at each call of New and of a step in turn. None of the others may hang or succeed.
func TestDeathAtEachCall(t *testing.T) {
	tr := trial{shapes: []shape{{300, ccl.Float32}, {3, ccl.Float64}, {4, ccl.Float32}, {5, ccl.Float32}}, samples: [][]int{{1, 2, 3}}, overlap: true}
	dieAtEachCall(t, func(ctx context.Context, c *ccl.Comm) error { return tr.run(ctx, t, c) })
}

func dieAtEachCall(t *testing.T, fn func(context.Context, *ccl.Comm) error) {
	var calls int
	job := ccltest.Job{Ranks: 3, Product: "atlas-a2"}
	ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error {
		err := fn(ctx, c)
		for _, op := range c.Stats() {
			if c.Rank() == 2 {
				calls += int(op.Calls)
			}
		}
		return err
	})
	require.Greater(t, calls, 5)
	for call := 1; call <= calls; call++ {
		job.Faults = []ccltest.Fault{{Action: ccltest.Die, Rank: 2, Call: call}}
		ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error {
			err := fn(ctx, c)
			if err == nil {
				err = c.Barrier(ctx)
			}
			if assert.Error(t, err, "call %d", call) && c.Rank() != 2 {
				assert.ErrorIs(t, err, ccl.ErrPeer, "call %d", call)
			}
			return nil
		})
	}
}

func TestMisuse(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		p, _, grad := floats("w", 1)
		grad[0] = float32(2 * c.Rank())
		m, err := ddp.New(ctx, c, []ddp.Param{p, {Value: ccl.Slice([]int64{1})}}, nil)
		if err != nil {
			return err
		}
		var none context.Context
		refused(t, m.Average(none, 1), ccl.ErrInvalid, "context is nil")
		refused(t, m.Ready(0), ccl.ErrInvalid, "call Begin first")
		refused(t, m.Wait(), ccl.ErrInvalid, "call Begin first")

		assert.NoError(t, m.Begin(ctx, 1))
		for _, err := range []error{m.Begin(ctx, 1), m.Average(ctx, 1), m.Verify(ctx), m.Broadcast(ctx, 0), m.Rebind(nil)} {
			refused(t, err, ccl.ErrInvalid, "a step is open")
		}
		refused(t, m.Ready(-1), ccl.ErrInvalid, "no tensor -1")
		refused(t, m.Ready(2), ccl.ErrInvalid, "no tensor 2")
		assert.NoError(t, errors.Join(m.Ready(1), m.Ready(0)))
		refused(t, m.Ready(0), ccl.ErrInvalid, `tensor 0 "w" was already marked`)
		assert.NoError(t, m.Wait())
		assert.Equal(t, []float32{1}, grad)
		assert.NoError(t, m.Verify(ctx))

		assert.NoError(t, errors.Join(m.Close(), m.Close()))
		for _, m := range []*ddp.Model{m, {}} {
			for _, err := range []error{m.Average(ctx, 1), m.Verify(ctx), m.Ready(0), m.Stop(ctx, assert.AnError)} {
				assert.ErrorIs(t, err, ccl.ErrInvalid)
			}
		}
		return nil
	})
}
