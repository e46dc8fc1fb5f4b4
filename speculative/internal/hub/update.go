package hub

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/filelock"
	"golang.org/x/sync/errgroup"
)

const parallelDownloads = 4

// An update brings the cache up to date for one revision: plan asks the hub what
// is missing, and apply fetches it.
type update struct {
	*lookup
	settings, weights []remoteFile
}

func (u *update) plan(ctx context.Context) error {
	config, err := u.pin(ctx)
	if err != nil {
		return err
	}
	fetchIndex := func(f remoteFile) (string, error) {
		return u.snapshot.path(f.name), u.fetchAll(ctx, []remoteFile{f}, &meter{})
	}
	if _, u.weights, err = u.chooseWeights(ctx, fetchIndex); err != nil {
		return err
	}
	if u.settings, err = u.statAll(ctx, u.snapshot.unknownFiles(optionalFiles)); err != nil {
		return err
	}
	u.snapshot.record(u.settings, u.notFound)
	u.warnOfUnconfirmed(ctx)
	if !u.snapshot.has(configFile) {
		u.settings = append(u.settings, config)
	}
	return nil
}

func (u *update) apply(ctx context.Context, m *meter) error {
	// A usable snapshot keeps the ref until its successor is whole. With none,
	// moving it now lets an offline run name the files that are missing.
	if u.fallback == nil {
		if err := u.cache.setCommit(u.revision, u.snapshot.commit); err != nil {
			return err
		}
	}
	for _, f := range slices.Concat(u.settings, u.weights) {
		if !u.cache.hasBlob(f) {
			m.expect(f)
		}
	}
	if err := u.fetchAll(ctx, u.settings, m); err != nil {
		return err
	}
	// Weights come last: offline, their presence is all that marks a snapshot as whole.
	if err := u.fetchAll(ctx, u.weights, m); err != nil {
		return err
	}
	return u.cache.setCommit(u.revision, u.snapshot.commit)
}

func (u *update) fetchAll(ctx context.Context, files []remoteFile, m *meter) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, f := range files {
		group.Go(func() error {
			if err := u.fetch(ctx, f, m); err != nil {
				return fmt.Errorf("downloading %s: %w", f.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (u *update) fetch(ctx context.Context, f remoteFile, m *meter) error {
	unlock, err := filelock.Lock(ctx, u.cache.lockPath(f.etag))
	if err != nil {
		return err
	}
	defer unlock()
	if u.snapshot.has(f.name) {
		m.skip(f)
		return nil
	}
	if u.cache.hasBlob(f) {
		m.skip(f)
	} else if err := downloadBlob(ctx, u.client, f, u.cache.blobPath(f.etag), m); err != nil {
		return err
	}
	return u.snapshot.link(f)
}
