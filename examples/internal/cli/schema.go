package cli

import (
	"encoding/json"
	"os"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// A Schema is the file that -schema names. It is zero without that flag.
type Schema struct {
	Text    json.RawMessage
	Grammar *grammar.Grammar
}

// ReadSchema reads and compiles a JSON Schema. Its error names the flag and the file.
func ReadSchema(path string) (s Schema, err error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return s, fault.In(err, "-schema")
	}
	s.Text = pyjson.Text(saved)
	if s.Grammar, err = grammar.Schema(s.Text); err != nil {
		return Schema{}, fault.In(err, "-schema %s", path)
	}
	return s, nil
}
