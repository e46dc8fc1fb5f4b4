package hub

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachCacheVariableOutranksTheLast(t *testing.T) {
	clearEnvironment(t)
	t.Setenv("HF_HOME", "")
	t.Setenv("XDG_CACHE_HOME", "")
	home := t.TempDir()
	t.Setenv("USERPROFILE", home)
	for _, step := range []struct{ name, value, want string }{
		{"HOME", home, home + "/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", home + "/hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "old", "old"},
		{"HF_HUB_CACHE", "new", "new"},
	} {
		t.Setenv(step.name, step.value)
		opts, err := Options{}.withDefaults()
		require.NoError(t, err)
		assert.Equal(t, filepath.FromSlash(step.want), opts.CacheDir, step.name)
	}
}

func TestEachTokenVariableOutranksTheLast(t *testing.T) {
	clearEnvironment(t)
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "token"), []byte("saved\r\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "other"), []byte("\ufeffother"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "wide"), []byte("\xff\xfew\x00\r\x00\n\x00"), 0o600))
	for _, step := range []struct{ name, value, want string }{
		{"HF_HOME", home, "saved"},
		{"HF_TOKEN_PATH", filepath.Join(home, "other"), "other"},
		{"HF_TOKEN_PATH", filepath.Join(home, "wide"), "w"},
		{"HUGGING_FACE_HUB_TOKEN", "old", "old"},
		{"HF_TOKEN", "new", "new"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""},
	} {
		t.Setenv(step.name, step.value)
		opts, err := Options{}.withDefaults()
		require.NoError(t, err)
		assert.Equal(t, step.want, opts.Token, step.name)
	}
}

func TestResolveRunsOnVariablesAlone(t *testing.T) {
	h := newFakeHub(t, singleModel())
	t.Setenv("HF_ENDPOINT", h.opts.Endpoint+"/")
	t.Setenv("HF_HUB_CACHE", h.opts.CacheDir)
	dir, err := Resolve(t.Context(), testModel, Options{})
	require.NoError(t, err)
	assert.Equal(t, h.cachePath("snapshots/"+firstCommit), dir)
}
