// Package hub turns a model's name into a local folder, downloading from the
// Hugging Face hub what the cache lacks. The cache, its layout and its locks are
// those of Python's huggingface_hub, so each uses what the other has fetched.
package hub

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/eaglet/eaglet/internal/fault"
)

// Resolve returns the folder that holds model, which is a local folder or
// OWNER/NAME with an optional @revision. It fetches only the configuration, the
// tokenizer and the safetensors weights, all from one commit.
//
// A cached model costs one request, to learn whether the revision has moved, and
// none if the revision is a commit. If the hub does not answer that request
// promptly, the cached model is used.
func Resolve(ctx context.Context, model string, opts Options) (dir string, err error) {
	return find(ctx, model, opts, modelFiles, func(l *lookup) (string, error) {
		return l.update(ctx, &meter{model: model, report: opts.Progress})
	})
}

// find returns the model's folder. It uses a local folder if that settles the matter, and otherwise calls
// fetch. If fetch fails, it may fall back to the cache.
func find(ctx context.Context, model string, opts Options, wanted []string, fetch func(*lookup) (string, error)) (string, error) {
	dir, l, err := locate(ctx, model, opts, wanted)
	if l != nil {
		var fetched string
		if fetched, err = fetch(l); err == nil {
			return fetched, nil
		} else if l.fallsBack(ctx, err, wanted) {
			return dir, nil
		}
	}
	if err != nil {
		return "", fmt.Errorf("%s is not available: %w", redact(model), redactedError{fault.Plain(err)})
	}
	return dir, nil
}

// locate finds the model without the network. It returns the folder that holds it, if any. It also returns a
// lookup if the hub must still be asked. That is not so for a local folder, offline, or for a cached commit
// whose wanted files are all accounted for.
func locate(ctx context.Context, model string, opts Options, wanted []string) (dir string, l *lookup, err error) {
	if info, err := os.Stat(model); err == nil {
		if !info.IsDir() {
			return "", nil, errors.New("this is a file; give the folder that holds config.json and the weights" + nameAdvice(model))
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
	if l.client, err = newClient(opts, repo); err != nil {
		return "", nil, err
	}
	return dir, l, nil
}
