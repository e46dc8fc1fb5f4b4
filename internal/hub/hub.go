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
	defer nameModel(&err, model)
	dir, u, err := locate(model, opts, p, optionalFiles)
	if u == nil {
		return dir, err
	}
	if err := u.plan(ctx); u.fallsBack(ctx, err) {
		return dir, nil
	} else if err != nil {
		return "", err
	}
	if err := u.apply(ctx, &meter{model: model, report: opts.Progress}); err != nil {
		return "", err
	}
	return u.snapshot.dir(), nil
}

func nameModel(err *error, model string) {
	if *err != nil {
		*err = fmt.Errorf("model %s: %w", model, *err)
	}
}

// locate does what needs no network. It returns the folder that holds the model, if
// one does, and an update unless that folder is the last word. The cached snapshot of
// a commit is the last word if nothing is unknown about these optional files.
func locate(model string, opts Options, p patience, optional []string) (dir string, u *update, err error) {
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", nil, errors.New("this is a file: give the folder that holds config.json and the weights")
		}
		return model, nil, nil
	} else if errors.Is(err, os.ErrPermission) && looksLikePath(model) {
		return "", nil, err
	}
	repo, revision, err := parseName(model)
	if err != nil {
		return "", nil, err
	}
	if opts, err = opts.withDefaults(); err != nil {
		return "", nil, err
	}
	cache := newRepoCache(opts.CacheDir, repo)
	cached, unusable := cache.usableSnapshot(revision)
	if unusable == nil {
		dir = cached.dir()
		if opts.Offline || isCommit(revision) && len(cached.unknownFiles(optional)) == 0 {
			return dir, nil, nil
		}
	} else if opts.Offline {
		return "", nil, fmt.Errorf("offline, and %w", unusable)
	}
	c, err := newClient(opts, repo, p)
	if err != nil {
		return "", nil, err
	}
	return dir, &update{client: c, cache: cache, revision: revision, haveFallback: unusable == nil}, nil
}
