package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/files"
)

// tokenizerConfig is what tokenizer_config.json adds to tokenizer.json or tiktoken.model.
type tokenizerConfig struct {
	namedTokens
	AddedTokens        map[int]addedToken `json:"added_tokens_decoder"`
	SplitSpecialTokens bool               `json:"split_special_tokens"`
	AddBOS             *bool              `json:"add_bos_token"`
	AddEOS             *bool              `json:"add_eos_token"`
	// TokenizerClass and AutoMap name the Python code that reads the vocabulary.
	TokenizerClass string          `json:"tokenizer_class"`
	AutoMap        json.RawMessage `json:"auto_map"`
}

// namedTokens are the fields that tokenizer_config.json shares with special_tokens_map.json.
type namedTokens struct {
	BOS        tokenText   `json:"bos_token"`
	EOS        tokenText   `json:"eos_token"`
	Unknown    tokenText   `json:"unk_token"`
	Separator  tokenText   `json:"sep_token"`
	Padding    tokenText   `json:"pad_token"`
	Class      tokenText   `json:"cls_token"`
	Mask       tokenText   `json:"mask_token"`
	Additional []tokenText `json:"additional_special_tokens"`
}

// variables returns the tokens that are set, under the names that templates use.
func (n namedTokens) variables() map[string]tokenText {
	all := map[string]tokenText{
		"bos_token": n.BOS, "eos_token": n.EOS, "unk_token": n.Unknown, "sep_token": n.Separator,
		"pad_token": n.Padding, "cls_token": n.Class, "mask_token": n.Mask,
	}
	maps.DeleteFunc(all, func(_ string, text tokenText) bool { return text == "" })
	return all
}

func (n namedTokens) all() []tokenText {
	return slices.AppendSeq(slices.Clone(n.Additional), maps.Values(n.variables()))
}

// tokenText is a token written as a string, or as an object with a content field.
type tokenText string

func (t *tokenText) UnmarshalJSON(data []byte) error {
	var token struct{ Content string }
	if json.Unmarshal(data, &token.Content) != nil && json.Unmarshal(data, &token) != nil {
		return fmt.Errorf("token %.40s is neither a string nor an object with content", data)
	}
	*t = tokenText(token.Content)
	return nil
}

func readConfig(dir string) (tokenizerConfig, error) {
	var config tokenizerConfig
	path := filepath.Join(dir, files.Config)
	if err := files.ReadOptionalJSON(path, &config); err != nil {
		return config, err
	}
	if config.SplitSpecialTokens {
		return config, fmt.Errorf("%s: %w", path, Unsupported("split_special_tokens"))
	}
	if config.AddedTokens != nil {
		// As in transformers, added_tokens_decoder supersedes the older file.
		return config, nil
	}
	err := files.ReadOptionalJSON(filepath.Join(dir, "special_tokens_map.json"), &config.namedTokens)
	return config, err
}
