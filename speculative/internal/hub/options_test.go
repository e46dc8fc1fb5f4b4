package hub

import (
	"bytes"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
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

const storedTokens = "[oauth-home]\nhf_token = hf_home\n\n[work]\nhf_token = hf_no_profile\n\n" +
	"[oauth-work]\r\nrefresh_token = other\r\n# hf_token = old\r\nhf_token = hf_work%\r\nexpires_at = 1\r\n\r\n[oauth-work2]\nhf_token = hf_work2\n"

func TestEachTokenVariableOutranksTheLast(t *testing.T) {
	clearEnvironment(t)
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "token"), []byte("saved\r\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "other"), []byte("\ufeffother"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "wide"), []byte("\xff\xfew\x00\r\x00\n\x00"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "stored_tokens"), []byte(storedTokens), 0o600))
	t.Setenv("SECRETS", home)
	for _, step := range []struct{ name, value, want string }{
		{"HF_HOME", home, "saved"},
		{"HF_TOKEN", " ", "saved"},
		{"HF_TOKEN", "", "saved"},
		{"HF_TOKEN_PATH", "$SECRETS/other", "other"},
		{"HF_TOKEN_PATH", filepath.Join(home, "wide"), "w"},
		{"HUGGING_FACE_HUB_TOKEN", "old", "old"},
		{"HF_TOKEN", "new", "new"},
		{"HF_PROFILE", "work", "hf_work%"},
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

func TestAnUnknownProfileSendsNoOtherToken(t *testing.T) {
	clearEnvironment(t)
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "stored_tokens"), []byte(storedTokens), 0o600))
	t.Setenv("HF_TOKEN", "hf_other")
	t.Setenv("HF_PROFILE", "wrok")
	var log bytes.Buffer
	opts, err := Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}.withDefaults()
	require.NoError(t, err)
	assert.Empty(t, opts.Token)
	assert.Contains(t, log.String(), "profile=wrok")

	opts, err = Options{Token: "hf_given"}.withDefaults()
	require.NoError(t, err)
	assert.Equal(t, "hf_given", opts.Token)
}

func TestTheFirstOfflineVariableThatIsSetDecides(t *testing.T) {
	clearEnvironment(t)
	for values, want := range map[[2]string]bool{{"", ""}: false, {"", "1"}: true, {"", "0"}: false, {"0", "1"}: false, {"on", "0"}: true} {
		t.Setenv("HF_HUB_OFFLINE", values[0])
		t.Setenv("TRANSFORMERS_OFFLINE", values[1])
		opts, err := Options{}.withDefaults()
		require.NoError(t, err)
		assert.Equal(t, want, opts.Offline, values)
	}
}

func TestPathVariablesAreExpandedAsInPython(t *testing.T) {
	clearEnvironment(t)
	for name, value := range map[string]string{"HF_HOME": "", "HOME": "/home/me", "USERPROFILE": "/home/me", "DISK": "disk", "EMPTY": ""} {
		t.Setenv(name, value)
	}
	paths := map[string]string{
		"$DISK/a": "disk/a", "${DISK}2/$DISK": "disk2/disk", "~/$DISK": "/home/me/disk", "a$EMPTY": "a", "a/~": "a/~",
		"$DISK_UNSET/${DISK_UNSET}/$/${": "$DISK_UNSET/${DISK_UNSET}/$/${", "~no-such-user/a": "~no-such-user/a", "%DISK%": "%DISK%",
	}
	if runtime.GOOS == "windows" {
		paths["%DISK%"] = "disk"
	} else if root, err := user.Lookup("root"); err == nil {
		paths["~root/a"] = filepath.Join(root.HomeDir, "a")
	}
	for name, below := range map[string]string{"XDG_CACHE_HOME": "huggingface/hub", "HF_HOME": "hub", "HUGGINGFACE_HUB_CACHE": "", "HF_HUB_CACHE": ""} {
		for value, want := range paths {
			t.Setenv(name, value)
			opts, err := Options{}.withDefaults()
			require.NoError(t, err)
			assert.Equal(t, filepath.Join(want, below), opts.CacheDir, "%s=%s", name, value)
		}
		t.Setenv(name, "")
	}
}
