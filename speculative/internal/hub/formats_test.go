package hub

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSaysWhatARepositoryHoldsInstead(t *testing.T) {
	for want, held := range map[string]files{
		"Q4/tiny.gguf; the GGUF format is not supported; use the model's safetensors release": {"README.md": "x", "Q4/tiny.gguf": "x"},
		"LoRA or other PEFT adapter (adapter_config.json), not a whole model: merge it":       {adapterConfigFile: "{}", "adapter_model.safetensors": "x"},
		"pytorch_model.bin; PyTorch pickles are not supported: convert":                       {"pytorch_model.bin": "x"},
	} {
		for _, repository := range []files{{}, {configFile: testConfig}} {
			maps.Copy(repository, held)
			h := newOutlineHub(t, repository)
			for _, h.mirror = range []bool{false, true} {
				_, err := h.resolve(t.Context(), testModel)
				for _, err := range []error{err, h.outlineError(t.Context(), testModel)} {
					assert.ErrorContains(t, err, want)
					assert.ErrorIs(t, err, errors.ErrUnsupported)
				}
				assert.Empty(t, readTree(t, h.opts.CacheDir))
			}
		}
	}

	_, err := newFakeHub(t, files{weightsFile: "x", "tiny.gguf": "x"}).resolve(t.Context(), testModel)
	assert.ErrorContains(t, err, "config.json is required", "its GGUF file is not what is wrong with it")
}

func TestExplainsTheNamesOfOtherPrograms(t *testing.T) {
	h := newFakeHub(t, nil)
	t.Chdir(t.TempDir())
	for model, want := range map[string]string{
		"acme/tiny:Q4_K_M": "a tag after a colon", "hf.co/acme/tiny:Q8_0": "a tag after a colon", "tiny:8b": "a tag after a colon",
		"acme/tiny/tiny.Q4.gguf": "names a GGUF file", "acme/tiny/tiny.GGUF@main": "names a GGUF file",
		"https://hub.invalid/acme/tiny": "not by its URL",
	} {
		_, err := h.resolve(t.Context(), model)
		assert.ErrorContains(t, err, want, model)
		assert.ErrorIs(t, err, fs.ErrNotExist, model)
	}
	require.NoError(t, os.WriteFile("here.gguf", nil, 0o600))
	for _, model := range []string{"here.gguf", "absent.gguf"} {
		_, err := h.resolve(t.Context(), model)
		assert.ErrorContains(t, err, "names a GGUF file, and the GGUF format is not supported", model)
	}
	_, err := h.resolve(t.Context(), "C:absent")
	assert.EqualError(t, err, "C:absent is not available: there is no such folder")
	assert.Empty(t, h.takeRequests())
}
