package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	return outline(ctx, model, opts, defaultPatience())
}

func outline(ctx context.Context, model string, opts Options, p patience) (dir string, cleanup func(), err error) {
	defer nameModel(&err, model)
	keep := func() {}
	dir, u, err := locate(model, opts, p, quantizationFiles)
	if u == nil {
		return dir, keep, err
	}
	o := &outliner{update: u}
	whole, err := o.plan(ctx)
	switch {
	case u.fallsBack(ctx, err):
		o.remove()
		return dir, keep, nil
	case whole:
		return u.snapshot.dir(), keep, nil
	case err == nil:
		err = o.writeShards(ctx)
	}
	if err != nil {
		o.remove()
		return "", keep, err
	}
	return o.dir, o.remove, nil
}

// An outliner fills a temporary folder. It only reads the cache.
type outliner struct {
	update *update
	dir    string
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
	u := o.update
	config, err := u.pin(ctx)
	if err != nil {
		return false, err
	}
	unknown := u.snapshot.unknownFiles(quantizationFiles)
	if !u.snapshot.has(indexFile) && !u.snapshot.has(weightsFile) {
		unknown = append(unknown, indexFile)
	}
	settings, _, err := u.statAll(ctx, unknown)
	if err != nil {
		return false, err
	}
	if !u.snapshot.has(configFile) {
		settings = append(settings, config)
	}
	if len(settings) == 0 && u.snapshot.checkUsable() == nil {
		return true, nil
	}
	if o.dir, err = os.MkdirTemp("", "eaglet-outline-"); err != nil {
		return false, err
	}
	if err := o.writeSettings(ctx, settings); err != nil {
		return false, err
	}
	if o.shards, err = weightFiles(o.dir); err != nil {
		return false, err
	}
	o.remote, err = u.statWeights(ctx, o.shards, isFile(o.path(indexFile)))
	return false, err
}

func (o *outliner) path(name string) string { return filepath.Join(o.dir, name) }

// writeSettings copies the small files that the snapshot has, and fetches those that it lacks.
func (o *outliner) writeSettings(ctx context.Context, lacking []remoteFile) error {
	u := o.update
	for _, name := range append([]string{configFile, indexFile}, quantizationFiles...) {
		if u.snapshot.has(name) {
			if err := copyFile(u.snapshot.path(name), o.path(name)); err != nil {
				return err
			}
		}
	}
	for _, f := range lacking {
		if err := downloadBlob(ctx, u.client, f, o.path(f.name), &meter{}); err != nil {
			return fmt.Errorf("downloading %s: %w", f.name, err)
		}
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
	u := o.update
	i := slices.IndexFunc(o.remote, func(f remoteFile) bool { return f.name == name })
	if i < 0 {
		return localHeader(u.snapshot.path(name))
	}
	f := o.remote[i]
	if u.cache.hasBlob(f) {
		return localHeader(u.cache.blobPath(f.etag))
	}
	header, err = remoteHeader(ctx, u.client, f)
	return header, f.size, err
}
