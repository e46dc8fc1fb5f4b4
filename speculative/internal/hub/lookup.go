package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

const parallelLookups = 8

// A lookup learns from the hub which files a revision has. Only update writes to the cache.
//
// A model that lacks one of its optional files can give different output, so a 404 alone does not prove that a
// file is absent. The hub adds the code EntryNotFound, which does. Many mirrors add none, and the repository's
// listing then decides. If there is no listing, a warning names the file, and the next open asks again.
type lookup struct {
	client   *client
	cache    repoCache
	revision string
	// fallback is the cache's usable snapshot of the revision, or nil. With one, a
	// struggling hub is not worth waiting for.
	fallback *snapshot

	// snapshot is set by pin.
	snapshot snapshot
	// notFound holds, by name, errNoFile or errNotListed for a file that the
	// commit lacks, and errNotFound for one that it may have after all.
	notFound map[string]error

	// The listing is asked for at most once for each commit.
	listing    listing
	listingErr error

	// plan names all the shards, and describes the settings and weights that the snapshot lacks.
	shards            []string
	settings, weights []remoteFile
	// planned is set once only the downloads are left.
	planned bool
}

// plan learns what the snapshot lacks of the configuration, the weights and the optional files.
// If it lacks an index, plan calls fetchIndex, which returns where it has put the file.
func (l *lookup) plan(ctx context.Context, optional []string, fetchIndex func(remoteFile) (string, error)) error {
	config, err := l.pin(ctx)
	if err != nil {
		return err
	}
	if l.shards, l.weights, err = l.chooseWeights(ctx, fetchIndex); err != nil {
		return err
	}
	if l.settings, err = l.statAll(ctx, l.snapshot.unknownFiles(optional)); err != nil {
		return err
	}
	if !l.snapshot.has(configFile) {
		l.settings = append(l.settings, config)
	}
	names, cause := l.unconfirmed()
	warnOfMissing(ctx, l.client.logger, names, cause)
	return nil
}

// pin sets the snapshot to the commit that the revision is at, and describes its config.json.
func (l *lookup) pin(ctx context.Context) (config remoteFile, err error) {
	config, err = l.client.stat(ctx, l.revision, configFile, l.fallback != nil)
	if l.fallback == nil && isNotFound(err) {
		if config, err = l.checkNotFound(ctx, configFile, err); isNotFound(err) {
			return config, l.explainMissing(ctx, explainNoConfig(err))
		}
	}
	if err != nil {
		return config, err
	}
	l.snapshot, l.notFound = snapshot{cache: l.cache, commit: config.commit}, map[string]error{}
	l.listing, l.listingErr = l.snapshot.savedListing(), nil
	return config, nil
}

// target is the commit once that is known, and the revision before.
func (l *lookup) target() string { return cmp.Or(l.snapshot.commit, l.revision) }

// fallbackIsCurrent reports whether the cached model is of the commit that pin found.
func (l *lookup) fallbackIsCurrent() bool {
	return l.fallback != nil && l.fallback.commit == l.snapshot.commit
}

func (l *lookup) list(ctx context.Context) (listing, error) {
	if l.listing == nil && l.listingErr == nil {
		l.listing, l.listingErr = l.client.list(ctx, l.target(), l.fallbackIsCurrent())
		if l.listingErr == nil && l.snapshot.commit != "" && !l.listing.has(configFile) {
			l.listing, l.listingErr = nil, fmt.Errorf("it omits %s, which exists", configFile)
		}
	}
	return l.listing, l.listingErr
}

// checkNotFound checks a 404 without a reason against the listing, and asks again if the file is listed.
func (l *lookup) checkNotFound(ctx context.Context, name string, refusal error) (remoteFile, error) {
	if !errors.Is(refusal, errNotFound) {
		return remoteFile{}, refusal
	}
	switch files, err := l.list(ctx); {
	case ctx.Err() != nil:
		return remoteFile{}, ctx.Err()
	case err != nil:
		return remoteFile{}, refusal
	case !files.has(name):
		return remoteFile{}, errNotListed
	}
	return l.client.statListed(ctx, l.target(), name)
}

// explainMissing replaces the error for a required file if the repository is in another format.
func (l *lookup) explainMissing(ctx context.Context, err error) error {
	files, _ := l.list(ctx) // without a listing, err is returned
	return cmp.Or(ctx.Err(), files.explainFormat(), err)
}

// statAll describes those of the named files that the commit has, and adds the others to notFound.
func (l *lookup) statAll(ctx context.Context, names []string) (found []remoteFile, err error) {
	files, errs := make([]remoteFile, len(names)), make([]error, len(names))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLookups)
	for i, name := range names {
		group.Go(func() error {
			files[i], errs[i] = l.client.stat(groupCtx, l.snapshot.commit, name, l.fallbackIsCurrent())
			if errs[i] != nil && !isNotFound(errs[i]) {
				return fmt.Errorf("%w, when asked for %s", errs[i], name)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, name := range names {
		f, err := files[i], errs[i]
		if err != nil {
			f, err = l.checkNotFound(ctx, name, err)
		}
		switch {
		case err == nil:
			found = append(found, f)
		case isNotFound(err):
			l.notFound[name] = err
		default:
			return nil, fmt.Errorf("%w, when asked for %s", err, name)
		}
	}
	return found, nil
}

// chooseWeights names the files of weights, and describes those that the snapshot lacks.
func (l *lookup) chooseWeights(ctx context.Context, fetchIndex func(remoteFile) (string, error)) (names []string, lacking []remoteFile, err error) {
	if lacking, err = l.statAll(ctx, l.snapshot.unknownFiles([]string{weightsFile, indexFile})); err != nil {
		return nil, nil, err
	}
	indexPath := l.snapshot.path(indexFile)
	if i := findFile(lacking, indexFile); i >= 0 {
		if indexPath, err = fetchIndex(lacking[i]); err != nil {
			return nil, nil, err
		}
		lacking = slices.Delete(lacking, i, i+1)
	}
	hasSingle := len(lacking) > 0 || l.snapshot.has(weightsFile)
	if !hasSingle && !isFile(indexPath) {
		err = fmt.Errorf("the repository has no safetensors weights (%s or %s), and other formats are not supported", weightsFile, indexFile)
		return nil, nil, l.explainMissing(ctx, l.withDoubt(err))
	}
	if names, err = l.snapshot.weightFiles(indexPath, hasSingle); err != nil {
		return nil, nil, err
	}
	shards, err := l.statAll(ctx, slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return l.snapshot.has(name) || hasSingle && name == weightsFile
	}))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		switch reason := l.notFound[name]; {
		case hasSingle && provesAbsence(reason): // so the index is stale
			return []string{weightsFile}, lacking, nil
		case reason != nil:
			return nil, nil, l.withDoubt(fmt.Errorf("%s names %s, which the repository lacks", indexFile, name))
		}
	}
	return names, append(lacking, shards...), nil
}

// unconfirmed returns the files for whose absence there is only a bare 404, and why.
func (l *lookup) unconfirmed() (names []string, cause error) {
	for _, name := range slices.Sorted(maps.Keys(l.notFound)) {
		if errors.Is(l.notFound[name], errNotFound) {
			names = append(names, name)
			cause = fmt.Errorf("%s answered 404 with no reason, and the repository's listing is not available (%w)", l.client.endpoint.Host, l.listingErr)
		}
	}
	return names, cause
}

// withDoubt adds to the error for a missing file that the server may be at fault.
func (l *lookup) withDoubt(err error) error {
	if _, cause := l.unconfirmed(); cause != nil {
		return fmt.Errorf("%w; that may be the server's fault, since %w", err, cause)
	}
	return err
}

// fallsBack reports whether to use the cached model after err, and if so logs a warning. As in Python's client,
// it does so even when access is denied, since a firewall or an expired token causes that. Once a download has
// been planned, it falls back only to the same commit, which is what a read-only cache needs.
func (l *lookup) fallsBack(ctx context.Context, err error, wanted []string) bool {
	if l.fallback == nil || l.planned && !l.fallbackIsCurrent() || ctx.Err() != nil || errors.Is(err, errNoRevision) {
		return false
	}
	switch logger := l.client.logger; {
	case l.snapshot.commit == "":
		warnOfMissing(ctx, logger, l.fallback.suspectedFiles(wanted), err)
	case l.fallbackIsCurrent():
		warnOfMissing(ctx, logger, l.fallback.unknownFiles(wanted), err)
	default:
		logger.WarnContext(ctx, "using an older commit from the cache", "commit", l.fallback.commit, "cause", redactedError{err})
	}
	return true
}
