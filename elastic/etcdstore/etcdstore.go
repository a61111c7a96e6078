// Package etcdstore lets the members of an elastic job agree through etcd, for clusters with no shared folder.
// It is a module of its own, so that other programs do not depend on etcd's client.
package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
)

// New returns a store that keeps its entries under prefix and a slash. Each job needs a prefix of its own, which its
// owner deletes once all members have ended. The client stays the caller's to close.
func New(client clientv3.KV, prefix string) elastic.Store {
	return store{client, strings.TrimSuffix(prefix, "/") + "/"}
}

type store struct {
	kv     clientv3.KV
	prefix string
}

func (s store) Create(ctx context.Context, key string, value []byte) error {
	key = s.prefix + key
	_, err := s.kv.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).Then(clientv3.OpPut(key, string(value))).Commit()
	return explain(key, err)
}

func (s store) Get(ctx context.Context, key string) ([]byte, error) {
	key = s.prefix + key
	reply, err := s.kv.Get(ctx, key)
	if err == nil && len(reply.Kvs) == 0 {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, explain(key, err)
	}
	return reply.Kvs[0].Value, nil
}

func (s store) List(ctx context.Context, folder string) ([]string, error) {
	folder = s.prefix + folder + "/"
	reply, err := s.kv.Get(ctx, folder, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, explain(folder, err)
	}
	var names []string
	for _, kv := range reply.Kvs {
		// A key further down is that of a job with a longer prefix.
		if name := string(kv.Key[len(folder):]); !strings.Contains(name, "/") {
			names = append(names, name)
		}
	}
	return names, nil
}

// explain names the key, and marks the errors that waiting does not mend.
func explain(key string, err error) error {
	if err == nil {
		return nil
	}
	for _, lasting := range []error{rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, rpctypes.ErrAuthFailed, rpctypes.ErrRequestTooLarge} {
		if errors.Is(err, lasting) {
			return fmt.Errorf("%w: etcd key %q: %w", ccl.ErrInvalid, key, err)
		}
	}
	return fmt.Errorf("etcd key %q: %w", key, err)
}
