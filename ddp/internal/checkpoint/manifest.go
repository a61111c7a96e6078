// Package checkpoint is the stored form of ddp's checkpoints, which docs/training.md specifies: a folder of safetensors
// files and a manifest. It does not communicate.
package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/ccl/ccl"
)

const (
	format      = "ccl-checkpoint"
	version     = 1
	blockSize   = 4 << 20 // the bytes that one checksum covers
	maxManifest = 256 << 20
)

// Manifest says where each element of each tensor is stored.
type Manifest struct {
	Files   []File   `json:"files"`
	Tensors []Tensor `json:"tensors"`
}

// File is one shard.
type File struct {
	Name  string   `json:"name"`
	Size  int64    `json:"size"`
	Data  int64    `json:"data"`  // where the safetensors header ends
	CRC32 []uint32 `json:"crc32"` // of each block, the header included
}

// Tensor is flat. Its pieces are in order, and cover it.
type Tensor struct {
	Name   string  `json:"name"`
	DType  DType   `json:"dtype"`
	Length int     `json:"length"`
	Pieces []Piece `json:"pieces"`
}

// Piece is a run of a tensor's elements, and one tensor of a shard.
type Piece struct {
	From   int    `json:"from"`
	Length int    `json:"length"`
	File   int    `json:"file"`
	Key    string `json:"key"`
	Offset int64  `json:"offset"` // in bytes, from the file's Data
}

// DType is an element type, by its name in safetensors. It is empty for a tensor without elements.
type DType string

var dtypes = map[DType]ccl.DType{
	"I8": ccl.Int8, "I16": ccl.Int16, "I32": ccl.Int32, "I64": ccl.Int64,
	"U8": ccl.Uint8, "U16": ccl.Uint16, "U32": ccl.Uint32, "U64": ccl.Uint64,
	"F16": ccl.Float16, "BF16": ccl.BFloat16, "F32": ccl.Float32, "F64": ccl.Float64,
	"F8_E4M3": ccl.Float8E4M3, "F8_E5M2": ccl.Float8E5M2,
}

// Type returns ccl's name for t, or 0.
func (t DType) Type() ccl.DType { return dtypes[t] }

func nameOf(t ccl.DType) DType {
	for name, known := range dtypes {
		if known == t {
			return name
		}
	}
	return ""
}

// Bytes returns the size of n of t's elements.
func (t *Tensor) Bytes(n int) int64 { return int64(n) * int64(t.DType.Type().Size()) }

// envelope is the manifest's file. Every version has its first two fields.
type envelope struct {
	Format   string          `json:"format"`
	Version  int             `json:"version"`
	CRC32    uint32          `json:"crc32"` // of Contents, without white space between its tokens
	Contents json.RawMessage `json:"contents"`
}

func (m *Manifest) encode() ([]byte, error) {
	contents, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(envelope{format, version, crc32.ChecksumIEEE(contents), contents})
	if len(text) > maxManifest {
		return nil, fmt.Errorf("the manifest would have %d bytes, and the limit is %d; save fewer parts", len(text), maxManifest)
	}
	return text, err
}

// decode returns a manifest that is safe to follow, and its checksum.
func decode(text []byte) (*Manifest, uint32, error) {
	var e envelope
	err := json.Unmarshal(text, &e)
	switch {
	case e.Format == format && e.Version > version: // whatever became of the other fields
		return nil, 0, fmt.Errorf("it has format version %d, and this program reads only version %d; upgrade ccl", e.Version, version)
	case err != nil:
		return nil, 0, fmt.Errorf("it is cut, altered or no checkpoint's manifest: %w", err)
	case e.Format != format || e.Version != version:
		return nil, 0, errors.New("it is altered or no checkpoint's manifest")
	}
	var contents bytes.Buffer
	if json.Compact(&contents, e.Contents) != nil || crc32.ChecksumIEEE(contents.Bytes()) != e.CRC32 {
		return nil, 0, errors.New("it has been altered: its checksum is wrong")
	}
	var m Manifest
	if err := json.Unmarshal(e.Contents, &m); err != nil {
		return nil, 0, err
	}
	return &m, e.CRC32, m.check()
}

func (m *Manifest) check() error {
	for _, f := range m.Files {
		switch {
		case !shardName.MatchString(f.Name):
			return fmt.Errorf("%q is not the name of a shard", f.Name)
		case f.Data < 1 || f.Data > f.Size || int64(len(f.CRC32)) != (f.Size-1)/blockSize+1:
			return fmt.Errorf("the sizes of %s do not agree", f.Name)
		}
	}
	for _, t := range m.Tensors {
		next := 0
		for _, p := range t.Pieces {
			if t.DType.Type() == 0 || p.From != next || p.Length < 1 || p.Length > math.MaxInt/8-next || p.File < 0 || p.File >= len(m.Files) ||
				p.Offset < 0 || p.Offset > m.Files[p.File].Size-m.Files[p.File].Data-t.Bytes(p.Length) {
				return fmt.Errorf("the piece of %q from element %d is out of bounds, or of no known type", t.Name, p.From)
			}
			next += p.Length
		}
		if next != t.Length {
			return fmt.Errorf("%q has %d elements, but its pieces have %d", t.Name, t.Length, next)
		}
	}
	return nil
}
