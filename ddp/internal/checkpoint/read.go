package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sort"
)

// Reader reads a checkpoint's shards a block at a time, and checks each block.
type Reader struct {
	dir   string
	m     *Manifest
	file  *os.File
	open  int // the index of file
	block []byte
	held  int64 // the index of block in file, or -1
}

// NewReader returns a reader of the checkpoint in dir. It must be closed.
func NewReader(dir string, m *Manifest) *Reader { return &Reader{dir: dir, m: m} }

// Close closes the file that r has open.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}

// load returns a block, which is valid until the next call.
func (r *Reader) load(ctx context.Context, file int, block int64) (_ []byte, err error) {
	f := &r.m.Files[file]
	if r.file == nil || r.open != file {
		r.Close()
		path := filepath.Join(r.dir, f.Name)
		if err := checkSize(path, f.Size); err != nil {
			return nil, err
		}
		if r.file, err = os.Open(path); err != nil {
			return nil, err
		}
		r.open, r.held = file, -1
	}
	if r.held == block {
		return r.block, nil
	}
	from := block * blockSize
	n := int(min(blockSize, f.Size-from))
	r.block, r.held = slices.Grow(r.block[:0], n)[:n], -1
	if _, err := r.file.ReadAt(r.block, from); err != nil {
		return nil, fmt.Errorf("%s: %w", r.file.Name(), err)
	}
	if crc32.ChecksumIEEE(r.block) != f.CRC32[block] {
		return nil, fmt.Errorf("%s has been altered: the checksum of bytes %d to %d is wrong", r.file.Name(), from, from+int64(n))
	}
	r.held = block
	return r.block, ctx.Err()
}

// Blocks returns the number of blocks in all files.
func (m *Manifest) Blocks() (n int) {
	for _, f := range m.Files {
		n += len(f.CRC32)
	}
	return n
}

// Verify checks a range of the blocks, which are numbered on through the files, and the sizes of their files.
func (r *Reader) Verify(ctx context.Context, from, to int) error {
	first := 0
	for file, f := range r.m.Files {
		for block := max(from-first, 0); block < min(to-first, len(f.CRC32)); block++ {
			if _, err := r.load(ctx, file, int64(block)); err != nil {
				return err
			}
		}
		first += len(f.CRC32)
	}
	return nil
}

// Want is a run of a tensor's elements to read, which must lie within it.
type Want struct {
	Tensor       *Tensor
	From, Length int
	Store        func(src []byte, skip int64) error // takes the run's bytes that follow the first skip
}

// Read reads all that is wanted, in the order in which it is stored.
func (r *Reader) Read(ctx context.Context, wants []Want) error {
	type run struct {
		want               *Want
		file               int
		offset, skip, size int64
	}
	var runs []run
	for i := range wants {
		w, t := &wants[i], wants[i].Tensor
		first := sort.Search(len(t.Pieces), func(i int) bool { return t.Pieces[i].From+t.Pieces[i].Length > w.From })
		for _, p := range t.Pieces[first:] {
			from, to := max(w.From, p.From), min(w.From+w.Length, p.From+p.Length)
			if from >= to {
				break
			}
			runs = append(runs, run{w, p.File, r.m.Files[p.File].Data + p.Offset + t.Bytes(from-p.From), t.Bytes(from - w.From), t.Bytes(to - from)})
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.offset, b.offset)) })
	for _, run := range runs {
		for done := int64(0); done < run.size; {
			block, err := r.load(ctx, run.file, (run.offset+done)/blockSize)
			if err != nil {
				return err
			}
			block = block[(run.offset+done)%blockSize:]
			block = block[:min(int64(len(block)), run.size-done)]
			if err := run.want.Store(block, run.skip+done); err != nil {
				return err
			}
			done += int64(len(block))
		}
	}
	return nil
}
