// Package checkpoint reads a model's folder: its JSON files, and its tensors onto a backend.
package checkpoint

import (
	"os"
	"path/filepath"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// ConfigFile describes a model's architecture.
const ConfigFile = "config.json"

// ReadJSON decodes a file of the folder into v, and returns its text as standard JSON. Errors name the file.
func ReadJSON(dir, name string, v any) ([]byte, error) {
	path := filepath.Join(dir, name)
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.Plain(err)
	}
	text := pyjson.Standard(saved)
	if err := pyjson.Unmarshal(text, v); err != nil {
		return nil, fault.In(err, "%s", path)
	}
	return text, nil
}
