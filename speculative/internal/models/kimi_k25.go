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
	top := struct {
		Tied bool `json:"tie_word_embeddings"`
	}{Tied: true}
	text, err := textConfig(file, deepSeekTypes...)
	if err = cmp.Or(file.Decode(&top), err); err != nil {
		return nil, err
	}
	if text == nil {
		return nil, errors.New("text_config is missing")
	}
	// No other key at the top reaches the language model.
	text["tie_word_embeddings"] = fmt.Append(nil, top.Tied)
	return readDeepSeek(text)
}

// textConfig returns a file's text_config, or nil if it has none. Its model_type, if it has one, must be among types.
func textConfig(file pyjson.Object, types ...string) (pyjson.Object, error) {
	var top struct {
		Text pyjson.Object `json:"text_config"`
	}
	var id checkpoint.Identity
	err := cmp.Or(file.Decode(&top), top.Text.Decode(&id))
	if err == nil && id.ModelType != "" && !slices.Contains(types, id.ModelType) {
		err = fault.Unsupported("model_type %q in text_config", id.ModelType)
	}
	return top.Text, err
}
