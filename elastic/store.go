package elastic

import (
	"bytes"
	"context"
	"crypto/hmac"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/ccl/ccl"
)

// Store is where the members of one job agree on each group. It begins empty, and values never change.
//
// A key is a folder and a name, as in "12/group". The methods may be called from any goroutine, and return when ctx
// ends. An error that matches [ccl.ErrInvalid] ends [Run]; after any other, the call is made again until the timeout.
type Store interface {
	// Create gives key this value, unless it has one, which is no error. Of several calls for one key, exactly one
	// takes effect, and nobody ever reads a part of a value.
	Create(ctx context.Context, key string, value []byte) error
	// Get returns the value of key, or an error that matches [fs.ErrNotExist].
	Get(ctx context.Context, key string) ([]byte, error)
	// List returns the names in a folder, in any order. A folder that was never used has none.
	List(ctx context.Context, folder string) ([]string, error)
}

// Folder n of the store has an entry for each candidate for group n, under its ID, and then the roster.
const rosterName = "group"

// entry is a value in the store. It is written as a line of JSON, and a line that signs that and the key.
type entry struct {
	Job       string // the ID of the process that proposed the first group; empty before that
	Min, Max  int
	Candidate *candidate `json:",omitempty"`
	Roster    *roster    `json:",omitempty"`
}

var errBadEntry = errors.New("is damaged or foreign")

// signedStore reads and writes the entries of one job.
type signedStore struct {
	store Store
	sign  func([]byte) []byte
	limit time.Duration // on one call
}

func keyOf(group int, name string) string { return strconv.Itoa(group) + "/" + name }

func (s *signedStore) signature(key string, line []byte) []byte {
	return fmt.Appendf(nil, "%x\n", s.sign(fmt.Appendf(nil, "entry 1 %s %s", key, line)))
}

func (s *signedStore) create(ctx context.Context, group int, name string, e entry) error {
	ctx, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	key := keyOf(group, name)
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return s.store.Create(ctx, key, fmt.Appendf(nil, "%s\n%s", line, s.signature(key, line)))
}

// get returns an entry of the job, which is any if that is empty, or nil if there is none.
func (s *signedStore) get(ctx context.Context, job string, group int, name string) (*entry, error) {
	ctx, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	key := keyOf(group, name)
	value, err := s.store.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var e entry
	var flaw, advice string
	switch line, signature, _ := bytes.Cut(value, []byte("\n")); {
	case json.Unmarshal(line, &e) != nil || name == rosterName && e.Roster == nil || name != rosterName && e.Candidate == nil:
		flaw = "package elastic does not write such text"
	case !hmac.Equal(signature, s.signature(key, line)):
		flaw = "it was changed, or written with another secret or version of ccl than this process has"
		advice = ". If the members' hosts share no home folder, run `openssl rand -hex 32` once, and give each member the result as GOCCL_TOKEN"
	case job != "" && e.Job != job:
		flaw = "it belongs to another job"
	default:
		return &e, nil
	}
	return nil, fmt.Errorf("elastic: %w: the store's entry %.100q %w: %s; all members need one secret, and each job an empty store%s",
		ccl.ErrInvalid, key, errBadEntry, flaw, advice)
}

func (s *signedStore) list(ctx context.Context, group int) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	return s.store.List(ctx, strconv.Itoa(group))
}

// latest returns the number of the latest group and its roster's entry, or 0 and nil.
func (s *signedStore) latest(ctx context.Context) (group int, found *entry, err error) {
	for stride := 1; stride > 0; {
		e, err := s.get(ctx, "", group+stride, rosterName)
		switch {
		case err != nil:
			return 0, nil, err
		case e == nil:
			stride /= 2
		default:
			group, found, stride = group+stride, e, 2*stride
		}
	}
	return group, found, nil
}
