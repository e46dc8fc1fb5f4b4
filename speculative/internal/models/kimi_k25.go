package models

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// Kimi K2.5, K2.6 and K2.7-Code are Kimi K2 with a vision tower, which is a model of its own; see [Vision].

func readKimiK25(file pyjson.Object) (Target, error) {
	c := struct {
		Text pyjson.Object `json:"text_config"`
		Tied bool          `json:"tie_word_embeddings"`
	}{Tied: true}
	var text checkpoint.Identity
	switch err := cmp.Or(file.Decode(&c), c.Text.Decode(&text)); {
	case err != nil:
		return nil, err
	case c.Text == nil:
		return nil, errors.New("text_config is missing")
	case text.ModelType != "" && !slices.Contains(deepSeekTypes, text.ModelType):
		return nil, fault.Unsupported("model_type %q in text_config", text.ModelType)
	}
	// No other key at the top reaches the language model.
	c.Text["tie_word_embeddings"] = fmt.Append(nil, c.Tied)
	return readDeepSeek(c.Text)
}
