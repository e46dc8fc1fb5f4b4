// Package hub turns a model's name into a local folder, downloading from the
// Hugging Face hub what the cache lacks. The cache, its layout and its locks are
// those of Python's huggingface_hub, so each uses what the other has fetched.
package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// Resolve returns the folder that holds model, which is a local folder or
// OWNER/NAME with an optional @revision. It fetches only the configuration, the
// tokenizer and the safetensors weights, all from one commit.
//
// A cached model costs one request, to learn whether the revision has moved, and
// none if the revision is a commit. If the hub does not answer that request
// promptly, the cached model is used.
func Resolve(ctx context.Context, model string, opts Options) (dir string, err error) {
	return resolve(ctx, model, opts, defaultPatience())
}

func resolve(ctx context.Context, model string, opts Options, p patience) (dir string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("model %s: %w", model, err)
		}
	}()
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", errors.New("this is a file: give the folder that holds config.json and the weights")
		}
		return model, nil
	} else if errors.Is(err, os.ErrPermission) && looksLikePath(model) {
		return "", err
	}
	repo, revision, err := parseName(model)
	if err != nil {
		return "", err
	}
	if opts, err = opts.withDefaults(); err != nil {
		return "", err
	}
	cache := newRepoCache(opts.CacheDir, repo)
	cached, unusable := cache.usableSnapshot(revision)
	if opts.Offline {
		if unusable != nil {
			return "", fmt.Errorf("offline, and %w", unusable)
		}
		return cached.dir(), nil
	}
	if unusable == nil && isCommit(revision) && len(cached.unknownFiles()) == 0 {
		return cached.dir(), nil
	}

	c, err := newClient(opts, repo, p)
	if err != nil {
		return "", err
	}
	u := update{client: c, cache: cache, revision: revision, haveFallback: unusable == nil}
	if err := u.plan(ctx); err != nil {
		// Like Python's client, fall back also when access is refused: that
		// is how a firewall or an expired token looks.
		if u.haveFallback && ctx.Err() == nil && !errors.Is(err, errNoRevision) {
			return cached.dir(), nil
		}
		return "", err
	}
	if err := u.apply(ctx, &meter{model: model, report: opts.Progress}); err != nil {
		return "", err
	}
	return u.snapshot.dir(), nil
}
