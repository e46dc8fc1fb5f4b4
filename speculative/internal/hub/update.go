package hub

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/filelock"
)

const parallelDownloads = 4

// update brings the cache up to date for the revision, and returns its folder.
func (l *lookup) update(ctx context.Context, m *meter) (dir string, err error) {
	err = l.plan(ctx, optionalFiles, func(index remoteFile) (string, error) {
		return l.snapshot.path(index.name), l.fetchAll(ctx, []remoteFile{index}, &meter{})
	})
	if err != nil {
		return "", err
	}
	l.snapshot.record(l.settings, l.notFound)
	l.planned = true
	return l.snapshot.dir(), l.download(ctx, m)
}

func (l *lookup) download(ctx context.Context, m *meter) error {
	// A usable snapshot keeps the ref until its successor is whole. With none,
	// moving it now lets an offline run name the files that are missing.
	if l.fallback == nil {
		if err := l.cache.setCommit(l.revision, l.snapshot.commit); err != nil {
			return err
		}
	}
	for _, f := range slices.Concat(l.settings, l.weights) {
		if !l.cache.hasBlob(f) {
			m.expect(f)
		}
	}
	if err := l.fetchAll(ctx, l.settings, m); err != nil {
		return err
	}
	// Weights come last: offline, their presence is all that marks a snapshot as whole.
	if err := l.fetchAll(ctx, l.weights, m); err != nil {
		return err
	}
	return l.cache.setCommit(l.revision, l.snapshot.commit)
}

func (l *lookup) fetchAll(ctx context.Context, files []remoteFile, m *meter) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, f := range files {
		group.Go(func() error {
			if err := l.fetch(ctx, f, m); err != nil {
				return fmt.Errorf("while downloading %s, %w", f.name, fault.Plain(err))
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *lookup) fetch(ctx context.Context, f remoteFile, m *meter) error {
	unlock, err := filelock.Lock(ctx, l.cache.lockPath(f.etag))
	if err != nil {
		return err
	}
	defer unlock()
	if l.snapshot.has(f.name) {
		m.skip(f)
		return nil
	}
	if l.cache.hasBlob(f) {
		m.skip(f)
	} else if err := downloadBlob(ctx, l.client, f, l.cache.blobPath(f.etag), m); err != nil {
		return err
	}
	return l.snapshot.link(f)
}
