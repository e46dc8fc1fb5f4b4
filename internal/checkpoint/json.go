// Package checkpoint reads a model's folder: its JSON files, and its tensors onto a backend.
package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// ConfigFile describes a model's architecture.
const ConfigFile = "config.json"

// ReadJSON decodes a file of the folder into v, and returns its text as standard JSON. Errors name the file.
func ReadJSON(dir, name string, v any) ([]byte, error) {
	path := filepath.Join(dir, name)
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := pyjson.Standard(saved)
	if err := pyjson.Unmarshal(text, v); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// IsEagle reports whether a folder's config describes an EAGLE head, as opposed to a whole model.
func IsEagle(dir string) (bool, error) {
	var c struct {
		Architectures []string `json:"architectures"`
		Speculator    string   `json:"speculators_model_type"`
		// SafeAILab's heads call themselves LlamaForCausalLM, and differ only by this.
		DraftVocabulary pyjson.Count `json:"draft_vocab_size"`
	}
	_, err := ReadJSON(dir, ConfigFile, &c)
	return c.Speculator != "" || c.DraftVocabulary != 0 || len(c.Architectures) > 0 && strings.Contains(c.Architectures[0], "Eagle"), err
}
