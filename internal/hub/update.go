package hub

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	parallelLookups   = 8
	parallelDownloads = 4
)

// An update brings the cache up to date for one revision: plan asks the hub what
// is missing, and apply fetches it.
type update struct {
	client   *client
	cache    repoCache
	revision string
	// haveFallback says that the cache holds a usable snapshot of the revision,
	// so a struggling hub is not worth waiting for.
	haveFallback bool

	snapshot          snapshot
	settings, weights []remoteFile
}

func (u *update) plan(ctx context.Context) error {
	config, err := u.pin(ctx)
	if err != nil {
		return err
	}
	if u.weights, err = u.planWeights(ctx); err != nil {
		return err
	}
	var absent []string
	if u.settings, absent, err = u.statAll(ctx, u.snapshot.unknownFiles(optionalFiles)); err != nil {
		return err
	}
	for _, name := range absent {
		u.snapshot.recordAbsent(name)
	}
	if !u.snapshot.has(configFile) {
		u.settings = append(u.settings, config)
	}
	return nil
}

// pin sets the snapshot to the commit that the revision is at, and describes its config.json.
func (u *update) pin(ctx context.Context) (config remoteFile, err error) {
	if config, err = u.client.stat(ctx, u.revision, configFile, u.haveFallback); err != nil {
		return config, explainNoConfig(err)
	}
	u.snapshot = snapshot{cache: u.cache, commit: config.commit}
	return config, nil
}

// fallsBack reports whether a plan failed so that the cached model is to be used. As in
// Python's client, refused access counts: that is how a firewall or an expired token looks.
func (u *update) fallsBack(ctx context.Context, err error) bool {
	return err != nil && u.haveFallback && ctx.Err() == nil && !errors.Is(err, errNoRevision)
}

func (u *update) planWeights(ctx context.Context) ([]remoteFile, error) {
	if !u.snapshot.has(indexFile) && !u.snapshot.has(weightsFile) {
		index, _, err := u.statAll(ctx, []string{indexFile})
		if err != nil {
			return nil, err
		}
		if err := u.fetchAll(ctx, index, &meter{}); err != nil {
			return nil, err
		}
	}
	names, err := weightFiles(u.snapshot.dir())
	if err != nil {
		return nil, err
	}
	return u.statWeights(ctx, names, u.snapshot.has(indexFile))
}

// statWeights describes those of the named files that the snapshot lacks, which must all exist.
func (u *update) statWeights(ctx context.Context, names []string, indexed bool) ([]remoteFile, error) {
	weights, absent, err := u.statAll(ctx, slices.DeleteFunc(slices.Clone(names), u.snapshot.has))
	switch {
	case err != nil || len(absent) == 0:
		return weights, err
	case indexed:
		return nil, fmt.Errorf("%s names %s, which the repository lacks", indexFile, absent[0])
	}
	return nil, fmt.Errorf("the repository has no safetensors weights (%s or %s), and other formats are not supported", weightsFile, indexFile)
}

// statAll sorts names into those that the snapshot's commit has and has not.
func (u *update) statAll(ctx context.Context, names []string) (found []remoteFile, absent []string, err error) {
	files := make([]*remoteFile, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLookups)
	// Once the revision is known to have moved, the cached model is stale.
	hurry := u.haveFallback && u.cache.commit(u.revision) == u.snapshot.commit
	for i, name := range names {
		group.Go(func() error {
			f, err := u.client.stat(ctx, u.snapshot.commit, name, hurry)
			if err == nil {
				files[i] = &f
			} else if !errors.Is(err, errNoFile) && !errors.Is(err, errNotFound) {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for i, f := range files {
		if f != nil {
			found = append(found, *f)
		} else {
			absent = append(absent, names[i])
		}
	}
	return found, absent, nil
}

func (u *update) apply(ctx context.Context, m *meter) error {
	// A usable snapshot keeps the ref until its successor is whole. With none,
	// moving it now lets an offline run name the files that are missing.
	if !u.haveFallback {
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
	unlock, err := lock(ctx, u.cache.lockPath(f.etag))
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
