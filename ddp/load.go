package ddp

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/internal/checkpoint"
)

// Load fills parts from the checkpoint that [Save] wrote in dir, on however many ranks. Each rank may ask for any
// elements of any of its tensors, with the type and Total that they were saved with.
//
// The ranks first check every file between them. One that is missing, cut or altered, or of a later format version, is
// [ErrCheckpoint] with its name. A part that the checkpoint lacks is [ccl.ErrInvalid]. The error matches
// [fs.ErrNotExist] only if no Save has ever finished in dir, which is when a job should start afresh.
// All ranks get these errors, no part has changed, and the communicator stays usable. Only a failure during the second
// reading, which fills the parts, leaves them undefined.
func Load(ctx context.Context, c *ccl.Comm, dir string, parts []Part) error {
	ctx, c, err := enter(ctx, c, "ddp.Load")
	if err != nil {
		return err
	}
	m, err := openCheckpoint(ctx, c, dir, parts)
	if err != nil {
		return err
	}
	wants, failed := find(ctx, c, m, dir, parts)
	if err := shareFailure(ctx, c, failed); err != nil {
		return err
	}
	reader := checkpoint.NewReader(dir, m)
	defer reader.Close()
	from, to := share(m.Blocks(), c.Rank(), c.Size())
	if err := shareFailure(ctx, c, reader.Verify(ctx, from, to)); err != nil {
		return err
	}
	return shareFailure(ctx, c, reader.Read(ctx, wants))
}

// openCheckpoint has every rank read the manifest, or a job whose rank 0 alone lacks it would start afresh.
func openCheckpoint(ctx context.Context, c *ccl.Comm, dir string, parts []Part) (*checkpoint.Manifest, error) {
	var m *checkpoint.Manifest
	var sum uint32
	failed := checkParts(c, dir, parts)
	if failed == nil {
		m, sum, failed = checkpoint.Open(dir)
	}
	if err := shareFailure(ctx, c, failed); err != nil {
		return nil, err
	}
	found := "missing"
	if m != nil {
		found = fmt.Sprintf("the one with checksum %d", sum)
	}
	if err := same(ctx, c, checkpoint.ManifestPath(dir)+", whose folder all ranks must share,", found); err != nil {
		return nil, err
	}
	if m == nil {
		return nil, errorOf(fs.ErrNotExist, "there is no checkpoint at %s", checkpoint.ManifestPath(dir))
	}
	return m, nil
}

// find looks the parts up in the manifest.
func find(ctx context.Context, c *ccl.Comm, m *checkpoint.Manifest, dir string, parts []Part) ([]checkpoint.Want, error) {
	tensors := map[string]*checkpoint.Tensor{}
	for i := range m.Tensors {
		tensors[m.Tensors[i].Name] = &m.Tensors[i]
	}
	var wants []checkpoint.Want
	for _, p := range parts {
		t := tensors[p.Name]
		switch {
		case t == nil:
			return nil, refuse(ccl.ErrInvalid, "the checkpoint in %s has no tensor %q", dir, p.Name)
		case t.Length != p.Total:
			return nil, refuse(ccl.ErrInvalid, "%q has %d elements in the checkpoint in %s, but its Total is %d", p.Name, t.Length, dir, p.Total)
		case p.Data.Len() > 0 && t.DType.Type() != p.Data.DType():
			return nil, refuse(ccl.ErrInvalid, "%q is %v in the checkpoint in %s, but its part is %v", p.Name, t.DType.Type(), dir, p.Data.DType())
		}
		wants = append(wants, checkpoint.Want{Tensor: t, From: p.From, Length: p.Data.Len(), Store: func(src []byte, skip int64) error {
			return c.Copy(ctx, bytesOf(p.Data).Sub(int(skip), int(skip)+len(src)), ccl.Slice(src))
		}})
	}
	return wants, nil
}
