package hub

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// Options configures [Resolve] and [Outline]. Zero values fall back to the variables
// that Python's huggingface_hub reads.
type Options struct {
	// CacheDir defaults to $HF_HUB_CACHE, else $HF_HOME/hub.
	CacheDir string
	// Endpoint defaults to $HF_ENDPOINT, else https://huggingface.co.
	Endpoint string
	// Token defaults to $HF_TOKEN, else the one saved by `hf auth login`. It is
	// sent to the endpoint only.
	Token string
	// Offline, or $HF_HUB_OFFLINE, forbids all use of the network.
	Offline bool
	// Progress is called about ten times a second while files download, and at
	// the end of each. Calls never overlap, but come from other goroutines.
	Progress func(Progress)
	// Client defaults to [http.DefaultClient].
	Client *http.Client
}

func (o Options) withDefaults() (Options, error) {
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	cacheDir, err := expandTilde(cmp.Or(o.CacheDir, os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return o, fmt.Errorf("no folder for the cache; set HF_HOME: %w", err)
	}
	o.CacheDir = cacheDir
	o.Endpoint = strings.TrimRight(cmp.Or(o.Endpoint, os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
	o.Offline = o.Offline || envIsTrue("HF_HUB_OFFLINE")
	o.Client = cmp.Or(o.Client, http.DefaultClient)
	if o.Token == "" && !o.Offline && !envIsTrue("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		o.Token = implicitToken(home)
	}
	o.Token = strings.TrimSpace(o.Token)
	return o, nil
}

func implicitToken(home string) string {
	if token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")); token != "" {
		return token
	}
	path, err := expandTilde(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	if err != nil {
		return ""
	}
	token, _ := os.ReadFile(path) // most models need none
	return string(pyjson.Text(token))
}

func expandTilde(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return path, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, path[1:]), err
}

func envIsTrue(name string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(name)))
}
