package engine

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/hub"
)

// HubOptions configures downloads from the Hugging Face hub. The cache is shared with Python's huggingface_hub,
// and empty fields fall back to that library's environment variables.
type HubOptions struct {
	// CacheDir is the folder that holds downloads. It defaults to $HF_HUB_CACHE, then $HUGGINGFACE_HUB_CACHE,
	// then $HF_HOME/hub. HF_HOME defaults to $XDG_CACHE_HOME/huggingface, then ~/.cache/huggingface. In those
	// variables, ~ and other variables are expanded.
	CacheDir string
	// Endpoint is the URL of the hub or a mirror. It defaults to $HF_ENDPOINT, then https://huggingface.co. A
	// mirror must pass on the hub's X-Repo-Commit header and its checksum ETags.
	Endpoint string
	// Token gives access to private and gated models. It is sent only to the endpoint, and never to a host that
	// the endpoint redirects to.
	//
	// It defaults to $HF_TOKEN, then $HUGGING_FACE_HUB_TOKEN, then the token that `hf auth login` saved in
	// $HF_TOKEN_PATH or $HF_HOME/token. If $HF_PROFILE is set, only the saved login of that name is used.
	// HF_HUB_DISABLE_IMPLICIT_TOKEN=1 turns off all of these defaults. An expired login is not renewed.
	Token string
	// Offline forbids all use of the network. So does HF_HUB_OFFLINE=1 or TRANSFORMERS_OFFLINE=1.
	Offline bool
	// Progress, if set, is called about ten times a second during a download. The calls come from other
	// goroutines, but never overlap.
	Progress func(Progress)
	// Client makes the requests, and defaults to [http.DefaultClient]. $HF_HUB_ETAG_TIMEOUT limits the wait for
	// a file's metadata, and $HF_HUB_DOWNLOAD_TIMEOUT the wait for its next byte. Both are in seconds, and
	// default to 30.
	Client *http.Client
	// Logger, if set, receives warnings about rate limits, missing files, an unknown HF_PROFILE, and the use of
	// an older cached commit. In [Open] and [NewPlan] it defaults to [Options.Logger].
	Logger *slog.Logger
}

// Progress reports how far a download or a load has come.
type Progress struct {
	// Model is the name of the model or draft, as it was given.
	Model string
	// File is the file that last received data. It is empty during a load.
	File string
	// Done is how many of the Total bytes are finished.
	Done int64
	// Total is the size in bytes of all the files to download, or of all the weights to load.
	Total int64
}

// Resolve returns the folder that holds a model, and downloads the files that the cache lacks. [Open] does this
// itself, so call Resolve only to download ahead of time or to read the files.
//
// model is a local folder, or a hub name of the form OWNER/NAME. A name may end in @ and a branch, tag or
// commit. Interrupted downloads resume, and each file is checked against its checksum. For GGUF files, a LoRA
// adapter, or an EAGLE-1 or EAGLE-2 head, the error matches [errors.ErrUnsupported].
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
