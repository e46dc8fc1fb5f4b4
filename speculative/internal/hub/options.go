package hub

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Options configures [Resolve] and [Outline]. The exported fields are those of engine.HubOptions, which
// documents them.
type Options struct {
	CacheDir, Endpoint, Token string
	Offline                   bool
	Progress                  func(Progress)
	Client                    *http.Client
	Logger                    *slog.Logger

	timeouts timeouts // tests shorten these
}

func (o Options) withDefaults() (Options, error) {
	// A failure here recurs below if the cache depends on it.
	home, _ := expandPath(cmp.Or(os.Getenv("HF_HOME"), cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache")+"/huggingface"))
	cacheDir, err := expandPath(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if o.CacheDir != "" {
		cacheDir, err = expandTilde(o.CacheDir)
	}
	if err != nil {
		return o, fmt.Errorf("there is no folder for the cache (%w); set HF_HOME", err)
	}
	o.CacheDir = filepath.Clean(cacheDir)
	o.Endpoint = strings.TrimRight(cmp.Or(o.Endpoint, os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
	o.Offline = o.Offline || isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
	o.Client = cmp.Or(o.Client, http.DefaultClient)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Token == "" && !o.Offline && !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		o.Token = implicitToken(home, o.Logger)
	}
	o.Token = strings.TrimSpace(o.Token)
	return o, nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}
