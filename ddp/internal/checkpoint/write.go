package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
)

// Source fills dst with the bytes of the part of a tensor that starts at element from, leaving out the first skip.
type Source func(dst []byte, tensor string, from int, skip int64) error

// stored is a piece and its tensor.
type stored struct {
	*Tensor
	piece Piece
}

// WriteShard writes one file of a planned manifest, for the Save with that id, and returns when its bytes are durable.
func WriteShard(dir, id string, m *Manifest, file int, source Source) (File, error) {
	if _, err := os.Stat(pendingPath(dir, id)); err != nil {
		return File{}, fmt.Errorf("the folder must be one that all ranks share, and that no other job saves to: %w", err)
	}
	var pieces []stored
	for i := range m.Tensors {
		for _, p := range m.Tensors[i].Pieces {
			if p.File == file {
				pieces = append(pieces, stored{&m.Tensors[i], p})
			}
		}
	}
	slices.SortFunc(pieces, func(a, b stored) int { return cmp.Compare(a.piece.Offset, b.piece.Offset) })
	header, dataSize, err := safetensorsHeader(pieces)
	if err != nil {
		return File{}, err
	}
	f := File{Name: fmt.Sprintf("shard-%s-%05d.safetensors", id, file), Data: int64(len(header)), Size: int64(len(header)) + dataSize}
	err = writeDurably(filepath.Join(dir, f.Name), os.O_CREATE|os.O_EXCL, func(out *os.File) error {
		w := blockWriter{out: out, block: make([]byte, 0, min(blockSize, f.Size))}
		err := w.add(f.Data, func(dst []byte, skip int64) error { copy(dst, header[skip:]); return nil })
		for _, p := range pieces {
			if err == nil {
				err = w.add(p.Bytes(p.piece.Length), func(dst []byte, skip int64) error { return source(dst, p.Name, p.piece.From, skip) })
			}
		}
		if err == nil && len(w.block) > 0 {
			err = w.flush()
		}
		f.CRC32 = w.sums
		return err
	})
	return f, err
}

// maxHeader is the most that the safetensors library reads.
const maxHeader = 100_000_000

// safetensorsHeader returns what comes before the data: a length, and JSON padded so that the data is aligned.
func safetensorsHeader(pieces []stored) (header []byte, dataSize int64, err error) {
	type entry struct {
		DType   DType    `json:"dtype"`
		Shape   [1]int   `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	entries := map[string]entry{}
	for _, p := range pieces {
		dataSize = p.piece.Offset + p.Bytes(p.piece.Length)
		entries[p.piece.Key] = entry{p.DType, [1]int{p.piece.Length}, [2]int64{p.piece.Offset, dataSize}}
	}
	text, err := json.Marshal(entries)
	if text = append(text, bytes.Repeat([]byte{' '}, -len(text)&7)...); len(text) > maxHeader {
		return nil, 0, fmt.Errorf("a shard's header would have %d bytes, and the limit is %d; save fewer parts", len(text), maxHeader)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), dataSize, err
}

// blockWriter writes a file a block at a time, and keeps each block's checksum.
type blockWriter struct {
	out   *os.File
	block []byte
	sums  []uint32
}

// add appends n bytes, which fill provides a run at a time.
func (w *blockWriter) add(n int64, fill func(dst []byte, skip int64) error) error {
	for done := int64(0); done < n; {
		at := len(w.block)
		w.block = w.block[:min(int64(cap(w.block)), int64(at)+n-done)]
		if err := fill(w.block[at:], done); err != nil {
			return err
		}
		if done += int64(len(w.block) - at); len(w.block) == cap(w.block) {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *blockWriter) flush() error {
	w.sums = append(w.sums, crc32.ChecksumIEEE(w.block))
	err := write(w.out, w.block)
	w.block = w.block[:0]
	return err
}
