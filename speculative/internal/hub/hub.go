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
	return resolve(ctx, model, opts, defaultTimeouts())
}

func resolve(ctx context.Context, model string, opts Options, waits timeouts) (dir string, err error) {
	defer nameModel(&err, model)
	dir, l, err := locate(ctx, model, opts, waits, modelFiles)
	if l == nil {
		return dir, err
	}
	u := &update{lookup: l}
	err = u.plan(ctx)
	planned := err == nil
	if planned {
		if err = u.apply(ctx, &meter{model: model, report: opts.Progress}); err == nil {
			return u.snapshot.dir(), nil
		}
	}
	if u.fallsBack(ctx, err, planned, modelFiles) {
		return dir, nil
	}
	return "", err
}

func nameModel(err *error, model string) {
	if *err != nil {
		*err = fmt.Errorf("model %s: %w", redact(model), redactedError{*err})
	}
}

// locate does what needs no network. It returns the folder that holds the model, if
// one does, and a lookup unless that folder is the last word. The cached snapshot of
// a commit is the last word if nothing is unknown about the wanted files.
func locate(ctx context.Context, model string, opts Options, waits timeouts, wanted []string) (dir string, l *lookup, err error) {
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", nil, errors.New("this is a file: give the folder that holds config.json and the weights" + nameAdvice(model))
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
	opts.Logger = opts.Logger.With("model", model)
	l = &lookup{cache: newRepoCache(opts.CacheDir, repo), revision: revision}
	switch cached, unusable := l.cache.usableSnapshot(revision); {
	case unusable != nil && opts.Offline:
		return "", nil, fmt.Errorf("offline, and %w", unusable)
	case opts.Offline:
		warnOfMissing(ctx, opts.Logger, cached.suspectedFiles(wanted), errors.New("offline"))
		return cached.dir(), nil, nil
	case unusable == nil && isCommit(revision) && len(cached.unknownFiles(wanted)) == 0:
		return cached.dir(), nil, nil
	case unusable == nil:
		dir, l.fallback = cached.dir(), &cached
	}
	if l.client, err = newClient(opts, repo, waits); err != nil {
		return "", nil, err
	}
	return dir, l, nil
}
