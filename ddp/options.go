package ddp

import "fmt"

// Option is a setting for [New]. All ranks must give the same.
type Option func(*settings)

type settings struct {
	bucketBytes int
	bfloat16    bool
}

const defaultBucketBytes = 4 << 20

// WithBucketBytes sets the most that is fused into one all-reduce. The default is 4 MiB. A larger gradient travels
// alone, without a copy. Smaller buckets start sooner, and larger ones need fewer calls.
func WithBucketBytes(n int) Option { return func(s *settings) { s.bucketBytes = n } }

// WithBFloat16 sets whether float32 and float64 gradients travel as bfloat16, which keeps 8 significant bits.
// All ranks still get the same bits. It also keeps bfloat16 gradients as they are with unequal sample counts, or on a
// product without Avg, where they would travel as float32. Float16 and 8-bit gradients always travel as float32.
func WithBFloat16(on bool) Option { return func(s *settings) { s.bfloat16 = on } }

func (s settings) String() string {
	return fmt.Sprintf("WithBucketBytes(%d) and WithBFloat16(%t)", s.bucketBytes, s.bfloat16)
}
