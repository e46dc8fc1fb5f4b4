package hub

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/internal/fault"
)

// Outline returns a folder with model's configuration and its tensors' names, types
// and shapes, without downloading weights. It follows [Resolve]'s rules, but writes
// nothing to the cache and reports no progress.
//
// For a local folder, or a model that the cache holds whole, that is the model's own
// folder. Otherwise it is a temporary one, with no tokenizer, in which every tensor
// reads as zeros. Call cleanup, which is never nil, once its files are closed.
//
// Each header costs two range requests. It cannot be verified, since the hub's checksum covers a whole file.
func Outline(ctx context.Context, model string, opts Options) (dir string, cleanup func(), err error) {
	o := new(outliner)
	dir, err = find(ctx, model, opts, outlineFiles, func(l *lookup) (string, error) { return o.write(ctx, l) })
	if dir != o.dir {
		o.remove()
	}
	return dir, o.remove, err
}

// An outliner fills a temporary folder. It only reads the cache.
type outliner struct {
	*lookup
	dir string // which is made at first use
}

func (o *outliner) remove() {
	_ = os.RemoveAll(o.dir) // which does nothing with ""
	o.dir = ""
}

// write returns the cached snapshot if that is whole, and otherwise fills the folder.
func (o *outliner) write(ctx context.Context, l *lookup) (dir string, err error) {
	o.lookup = l
	err = o.plan(ctx, quantizationFiles, func(index remoteFile) (string, error) {
		err := o.fetch(ctx, index)
		return o.path(index.name), err
	})
	if err != nil || o.dir == "" && len(o.settings)+len(o.weights) == 0 {
		return o.snapshot.dir(), err
	}
	if err := o.writeSettings(ctx); err != nil {
		return "", err
	}
	o.planned = true
	return o.dir, o.writeShards(ctx)
}

func (o *outliner) makeDir() (err error) {
	if o.dir == "" {
		o.dir, err = os.MkdirTemp("", "eaglet-outline-")
	}
	return err
}

func (o *outliner) path(name string) string { return filepath.Join(o.dir, name) }

// writeSettings copies the small files that the snapshot has, and fetches those that it lacks.
func (o *outliner) writeSettings(ctx context.Context) error {
	if err := o.makeDir(); err != nil {
		return err
	}
	for _, name := range append([]string{configFile, indexFile}, quantizationFiles...) {
		if o.snapshot.has(name) {
			if err := copyFile(o.snapshot.path(name), o.path(name)); err != nil {
				return err
			}
		}
	}
	for _, f := range o.settings {
		if err := o.fetch(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (o *outliner) fetch(ctx context.Context, f remoteFile) error {
	if err := o.makeDir(); err != nil {
		return err
	}
	if err := downloadBlob(ctx, o.client, f, o.path(f.name), &meter{}); err != nil {
		return fmt.Errorf("while downloading %s, %w", f.name, fault.Plain(err))
	}
	return nil
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o666)
}

func (o *outliner) writeShards(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLookups)
	for _, name := range o.shards {
		group.Go(func() error {
			header, size, err := o.header(ctx, name)
			if err == nil {
				err = writeSparse(o.path(name), header, size)
			}
			if err != nil {
				return fault.In(err, "the header of %s", name)
			}
			return nil
		})
	}
	return group.Wait()
}

// header returns a shard's start, from the cache if it is there, and its size.
func (o *outliner) header(ctx context.Context, name string) (header []byte, size int64, err error) {
	i := findFile(o.weights, name)
	if i < 0 {
		return localHeader(o.snapshot.path(name))
	}
	f := o.weights[i]
	if o.cache.hasBlob(f) {
		return localHeader(o.cache.blobPath(f.etag))
	}
	header, err = readHeader(f.size, func(start *bytes.Buffer, end int64) error {
		return o.client.get(ctx, f, int64(start.Len()), end, start)
	})
	return header, f.size, err
}
