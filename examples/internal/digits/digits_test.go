package digits_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/examples/internal/digits"
)

func pack(t *testing.T, parts ...[]byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(slices.Concat(parts...))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.Bytes()
}

func TestLoadFromFolder(t *testing.T) {
	labelHeader := []byte{0, 0, 8, 1, 0, 0, 0, 1}
	images := pack(t, []byte{0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 28, 0, 0, 0, 28}, make([]byte, digits.Pixels-1), []byte{255})
	load := func(labels []byte) (digits.Set, error) {
		dir := t.TempDir()
		t.Setenv("MNIST_DIR", dir)
		for _, set := range []string{"train", "t10k"} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, set+"-images-idx3-ubyte.gz"), images, 0o600))
			require.NoError(t, os.WriteFile(filepath.Join(dir, set+"-labels-idx1-ubyte.gz"), labels, 0o600))
		}
		_, test, err := digits.Load(t.Context())
		return test, err
	}

	good := pack(t, labelHeader, []byte{7})
	set, err := load(good)
	require.NoError(t, err)
	assert.Equal(t, []byte{7}, set.Labels)
	assert.Equal(t, append(make([]float32, digits.Pixels-1), 1), set.Images(1))

	for want, labels := range map[string][]byte{
		"unexpected EOF":    good[:len(good)-4],
		"not an IDX file":   images,
		"label below 10":    pack(t, labelHeader, []byte{10}),
		"are not images of": pack(t, labelHeader, []byte{1, 2}),
	} {
		_, err := load(labels)
		assert.ErrorContains(t, err, want)
	}
}
