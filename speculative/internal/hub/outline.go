package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// Outline returns a folder with model's configuration and its tensors' names, types
// and shapes, without downloading weights. It follows [Resolve]'s rules, but writes
// nothing to the cache and reports no progress.
//
// For a local folder, or a model that the cache holds whole, that is the model's own
// folder. Otherwise it is a temporary one, with no tokenizer, in which every tensor
// reads as zeros. Call cleanup, which is never nil, once its files are closed.
func Outline(ctx context.Context, model string, opts Options) (dir string, cleanup func(), err error) {
	return outline(ctx, model, opts, defaultTimeouts())
}

func outline(ctx context.Context, model string, opts Options, waits timeouts) (dir string, cleanup func(), err error) {
	defer nameModel(&err, model)
	keep := func() {}
	dir, l, err := locate(ctx, model, opts, waits, outlineFiles)
	if l == nil {
		return dir, keep, err
	}
	o := &outliner{lookup: l}
	whole, err := o.plan(ctx)
	planned := err == nil
	if planned {
		o.warnOfUnconfirmed(ctx)
		if whole {
			return o.snapshot.dir(), keep, nil
		}
		if err = o.writeShards(ctx); err == nil {
			return o.dir, o.remove, nil
		}
	}
	o.remove()
	if o.fallsBack(ctx, err, planned, outlineFiles) {
		return dir, keep, nil
	}
	return "", keep, err
}

// An outliner fills a temporary folder. It only reads the cache.
type outliner struct {
	*lookup
	dir string
	// shards names all the files of weights, and remote describes those that the snapshot lacks.
	shards []string
	remote []remoteFile
}

func (o *outliner) remove() {
	if o.dir != "" {
		_ = os.RemoveAll(o.dir)
	}
}

// plan makes the folder, with all but the shards, unless the cached snapshot is whole.
func (o *outliner) plan(ctx context.Context) (whole bool, err error) {
	config, err := o.pin(ctx)
	if err != nil {
		return false, err
	}
	fetchIndex := func(f remoteFile) (string, error) {
		err := o.fetch(ctx, f)
		return o.path(f.name), err
	}
	if o.shards, o.remote, err = o.chooseWeights(ctx, fetchIndex); err != nil {
		return false, err
	}
	settings, err := o.statAll(ctx, o.snapshot.unknownFiles(quantizationFiles))
	if err != nil {
		return false, err
	}
	if !o.snapshot.has(configFile) {
		settings = append(settings, config)
	}
	if o.dir == "" && len(settings)+len(o.remote) == 0 {
		return true, nil
	}
	return false, o.writeSettings(ctx, settings)
}

func (o *outliner) makeDir() (err error) {
	if o.dir == "" {
		o.dir, err = os.MkdirTemp("", "eaglet-outline-")
	}
	return err
}

func (o *outliner) path(name string) string { return filepath.Join(o.dir, name) }

// writeSettings copies the small files that the snapshot has, and fetches those that it lacks.
func (o *outliner) writeSettings(ctx context.Context, lacking []remoteFile) error {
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
	for _, f := range lacking {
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
		return fmt.Errorf("downloading %s: %w", f.name, err)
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
				return fmt.Errorf("the header of %s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// header returns a shard's start, from the cache if it is there, and its size.
func (o *outliner) header(ctx context.Context, name string) (header []byte, size int64, err error) {
	i := findFile(o.remote, name)
	if i < 0 {
		return localHeader(o.snapshot.path(name))
	}
	f := o.remote[i]
	if o.cache.hasBlob(f) {
		return localHeader(o.cache.blobPath(f.etag))
	}
	header, err = remoteHeader(ctx, o.client, f)
	return header, f.size, err
}
