package ddp

import (
	"context"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/internal/checkpoint"
)

// Save writes all ranks' parts as a checkpoint in dir, a folder that they share and that it makes if need be. Each rank
// writes one safetensors file. [Load] reads it on any number of ranks.
//
// The parts must cover each tensor. Those of one tensor are apart, or else are the same elements with the same values,
// and are then written once. Work on a device that writes them must have ended: see [Model.Verify].
//
// It replaces the checkpoint that dir holds, and returns when the new one is durable. Until then the previous one
// stays whole, whatever fails or is killed, so the disk needs room for both. It touches no other file.
// A failure to write is [ErrCheckpoint] on all ranks, and leaves the communicator usable.
func Save(ctx context.Context, c *ccl.Comm, dir string, parts []Part) error {
	ctx, c, err := enter(ctx, c, "ddp.Save")
	if err != nil {
		return err
	}
	offers, failed := offer(ctx, c, dir, parts)
	all, err := gatherOutcomes(ctx, c, offers, failed)
	if err != nil {
		return err
	}
	var p plan
	if c.Rank() == 0 {
		p, failed = begin(dir, all)
	}
	begun := c.Rank() == 0 && failed == nil
	files, err := writeShards(ctx, c, dir, parts, &p, failed)
	switch {
	case err != nil:
		if begun {
			checkpoint.Abandon(dir, p.ID)
		}
		return err
	case begun:
		p.Manifest.Files = files
		failed = checkpoint.Commit(dir, p.ID, p.Manifest)
	}
	return shareFailure(ctx, c, failed)
}

// plan is what rank 0 has decided.
type plan struct {
	ID       string
	Manifest *checkpoint.Manifest
}

func offer(ctx context.Context, c *ccl.Comm, dir string, parts []Part) ([]checkpoint.Offer, error) {
	if err := checkParts(c, dir, parts); err != nil {
		return nil, err
	}
	var s scratch
	offers := make([]checkpoint.Offer, len(parts))
	for i, p := range parts {
		offers[i] = checkpoint.Offer{Name: p.Name, DType: p.Data.DType(), From: p.From, Length: p.Data.Len(), Total: p.Total}
		var err error
		if offers[i].Sum, err = s.checksum(ctx, c, p.Data); err != nil {
			return nil, err
		}
	}
	return offers, nil
}

func checkParts(c *ccl.Comm, dir string, parts []Part) error {
	if dir == "" {
		return refuse(ccl.ErrInvalid, "the folder's name is empty")
	}
	var batch ccl.Batch
	for i, p := range parts {
		batch.Reset()
		batch.Broadcast(p.Data, c.Rank())
		switch _, err := c.Check(&batch); {
		case p.Name == "" || !utf8.ValidString(p.Name):
			return refuse(ccl.ErrInvalid, "part %d is named %q, but needs a name in UTF-8", i, p.Name)
		case errors.Is(err, ccl.ErrInvalid):
			return refuse(ccl.ErrInvalid, "the data of %q is unusable (%v)", p.Name, errors.Unwrap(err))
		case p.From < 0 || p.Total < p.From || p.Data.Len() > p.Total-p.From:
			return refuse(ccl.ErrInvalid, "a part of %q has %d elements from index %d, but its Total is %d", p.Name, p.Data.Len(), p.From, p.Total)
		}
	}
	return nil
}

// begin is rank 0's: it plans the checkpoint, and then prepares the folder.
func begin(dir string, offers [][]checkpoint.Offer) (p plan, err error) {
	m, conflict := checkpoint.Plan(offers)
	switch {
	case conflict != nil:
		return p, &failure{Kind: kindOf(conflict.Kind), Text: conflict.Text, OfAll: true}
	case len(m.Tensors) == 0:
		return p, &failure{Kind: kindOf(ccl.ErrInvalid), Text: "no rank has any parts", OfAll: true}
	}
	id, err := checkpoint.Begin(dir)
	return plan{id, m}, err
}

// writeShards has every rank carry out rank 0's plan, unless that failed, and returns their files on rank 0.
func writeShards(ctx context.Context, c *ccl.Comm, dir string, parts []Part, p *plan, failed error) ([]checkpoint.File, error) {
	var text []byte
	if c.Rank() == 0 && failed == nil {
		text, failed = json.Marshal(p)
	}
	if err := shareFailure(ctx, c, failed); err != nil {
		return nil, err
	}
	text, err := broadcastBytes(ctx, c, text, 0)
	if err != nil {
		return nil, err
	}
	if c.Rank() != 0 {
		failed = json.Unmarshal(text, p)
	}
	var file checkpoint.File
	if failed == nil {
		file, failed = checkpoint.WriteShard(dir, p.ID, p.Manifest, c.Rank(), source(ctx, c, parts))
	}
	return gatherOutcomes(ctx, c, file, failed)
}

func source(ctx context.Context, c *ccl.Comm, parts []Part) checkpoint.Source {
	type start struct {
		name string
		from int
	}
	data := map[start]ccl.Buffer{}
	for _, p := range parts {
		if p.Data.Len() > 0 {
			data[start{p.Name, p.From}] = bytesOf(p.Data)
		}
	}
	return func(dst []byte, name string, from int, skip int64) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.Copy(ctx, ccl.Slice(dst), data[start{name, from}].Sub(int(skip), int(skip)+len(dst)))
	}
}
