package engine

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/hub"
)

// HubOptions configures downloads from the Hugging Face hub. The cache is shared
// with Python's huggingface_hub, and zero values fall back to its variables.
type HubOptions struct {
	// CacheDir defaults to $HF_HUB_CACHE, else $HF_HOME/hub.
	CacheDir string
	// Endpoint defaults to $HF_ENDPOINT, else the hub.
	Endpoint string
	// Token defaults to that of $HF_PROFILE, else $HF_TOKEN, else the one saved by `hf auth login`.
	Token string
	// Offline, $HF_HUB_OFFLINE or $TRANSFORMERS_OFFLINE forbids all use of the network.
	Offline bool
	// Progress is called about ten times a second during a download. Calls never
	// overlap, but come from other goroutines.
	Progress func(Progress)
	// Client defaults to [http.DefaultClient].
	Client *http.Client
	// Logger, if set, is warned of waits for a rate limit, and of files that a model is
	// opened without. [Open] and [NewPlan] default it to [Options.Logger].
	Logger *slog.Logger
}

// Progress describes a download or a load under way.
type Progress struct {
	// Model is the name that was given, and File the file of a download that last advanced.
	Model, File string
	// Done and Total count bytes over all of the model's missing files, or all its weights.
	Done, Total int64
}

// Resolve returns the folder of a model, which is a local folder or OWNER/NAME with
// an optional @revision. It downloads what the cache lacks, resuming an earlier
// attempt, and verifies checksums. GGUF files, a LoRA adapter and an EAGLE-1 or EAGLE-2
// head give [errors.ErrUnsupported].
func Resolve(ctx context.Context, model string, opts HubOptions) (dir string, err error) {
	dir, err = hub.Resolve(ctx, model, opts.internal())
	if other := checkpoint.RefuseOtherKinds(cmp.Or(dir, model)); other != nil {
		return "", other
	}
	return dir, err
}

func (o HubOptions) internal() hub.Options {
	options := hub.Options{CacheDir: o.CacheDir, Endpoint: o.Endpoint, Token: o.Token, Offline: o.Offline, Client: o.Client, Logger: o.Logger}
	if o.Progress != nil {
		options.Progress = func(p hub.Progress) { o.Progress(Progress(p)) }
	}
	return options
}
