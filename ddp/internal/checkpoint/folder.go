package checkpoint

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// A Save first makes an empty pending file, then shards with the same id, and last writes the manifest into the
// pending file and renames that. No other name in the folder is ever touched.
var (
	shardName   = regexp.MustCompile(`^shard-[0-9a-f]{16}-[0-9]{5,}\.safetensors$`)
	pendingName = regexp.MustCompile(`^manifest-[0-9a-f]{16}\.pending$`)
)

// ManifestPath returns that of the checkpoint in dir.
func ManifestPath(dir string) string { return filepath.Join(dir, "manifest.json") }

func pendingPath(dir, id string) string { return filepath.Join(dir, "manifest-"+id+".pending") }

// Begin starts a Save and returns its id. It first frees the space of any Save that never finished.
func Begin(dir string) (id string, err error) {
	if err := makeFolder(dir); err != nil {
		return "", err
	}
	if _, _, err := readManifest(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w (Save replaces only a manifest that it can read; move this one away, or use another folder)", err)
	}
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	id = hex.EncodeToString(random[:])
	err = writeDurably(pendingPath(dir, id), os.O_CREATE|os.O_EXCL, func(*os.File) error { return nil })
	if err == nil {
		err = syncFolder(dir)
	}
	if err == nil {
		err = sweep(dir, id)
	}
	if err != nil {
		Abandon(dir, id)
	}
	return id, err
}

// Commit replaces the folder's checkpoint with m, whose shards have been written, and returns when that is durable.
// If it fails, the previous checkpoint's files are still there.
func Commit(dir, id string, m *Manifest) error {
	if err := replaceManifest(dir, id, m); err != nil {
		Abandon(dir, id)
		return err
	}
	if err := syncFolder(dir); err != nil { // after a crash, either manifest may be the one that is found
		return err
	}
	_ = sweep(dir, id) // the checkpoint is saved, and the next Save reports what cannot be removed
	return nil
}

func replaceManifest(dir, id string, m *Manifest) error {
	for _, f := range m.Files {
		if err := checkSize(filepath.Join(dir, f.Name), f.Size); err != nil {
			return err
		}
	}
	text, err := m.encode()
	if err != nil {
		return err
	}
	pending := pendingPath(dir, id)
	if err := writeDurably(pending, 0, func(f *os.File) error { return write(f, text) }); err != nil {
		return err
	}
	if err := syncFolder(dir); err != nil { // the shards' names
		return err
	}
	return change("rename", pending, func() error { return os.Rename(pending, ManifestPath(dir)) })
}

// Abandon removes what a failed Save wrote, as far as it can. In a folder without a checkpoint the pending file stays,
// to show that shards which are left, or which a rank has yet to make, are no checkpoint that has lost its manifest.
func Abandon(dir, id string) {
	_ = sweep(dir, id)
	if _, err := os.Stat(ManifestPath(dir)); err == nil {
		_ = remove(pendingPath(dir, id))
	}
}

// sweep removes the shards that the manifest does not name. It reads the manifest only after removing the pending
// files of other Saves, so one that is still running has either committed by then, or never will.
func sweep(dir, id string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name()); pendingName.MatchString(e.Name()) && path != pendingPath(dir, id) {
			if err := remove(path); err != nil {
				return err
			}
		}
	}
	needed := map[string]bool{}
	switch m, _, err := readManifest(dir); {
	case err == nil:
		for _, f := range m.Files {
			needed[f.Name] = true
		}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	for _, e := range entries {
		if shardName.MatchString(e.Name()) && !needed[e.Name()] {
			if err := remove(filepath.Join(dir, e.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// Open returns the manifest in dir and its checksum. It returns nil and no error if no Save has ever finished there.
func Open(dir string) (*Manifest, uint32, error) {
	m, sum, err := readManifest(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return m, sum, err
	}
	entries, listing := os.ReadDir(dir)
	if listing != nil && !errors.Is(listing, fs.ErrNotExist) {
		return nil, 0, listing
	}
	has := func(name *regexp.Regexp) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return name.MatchString(e.Name()) })
	}
	if has(shardName) && !has(pendingName) {
		return nil, 0, fmt.Errorf("the folder has shards, but %s is missing", ManifestPath(dir))
	}
	return nil, 0, nil
}

func readManifest(dir string) (*Manifest, uint32, error) {
	path := ManifestPath(dir)
	size, err := sizeOf(path)
	if err != nil {
		return nil, 0, err
	}
	if size > maxManifest {
		return nil, 0, fmt.Errorf("%s has %d bytes, and the limit is %d", path, size, maxManifest)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, err
	}
	m, sum, err := decode(text)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	return m, sum, nil
}

// sizeOf also refuses what is no plain file, such as a pipe, on which opening would block.
func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s is not a plain file", path)
	}
	return info.Size(), nil
}

func checkSize(path string, want int64) error {
	size, err := sizeOf(path)
	if err == nil && size != want {
		return fmt.Errorf("%s has %d bytes, but was written with %d", path, size, want)
	}
	return err
}
