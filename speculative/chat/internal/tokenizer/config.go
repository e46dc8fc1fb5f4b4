package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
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
	BOS        TokenText   `json:"bos_token"`
	EOS        TokenText   `json:"eos_token"`
	Unknown    TokenText   `json:"unk_token"`
	Separator  TokenText   `json:"sep_token"`
	Padding    TokenText   `json:"pad_token"`
	Class      TokenText   `json:"cls_token"`
	Mask       TokenText   `json:"mask_token"`
	Additional []TokenText `json:"additional_special_tokens"`
}

// variables returns the tokens that are set, under the names that templates use.
func (n namedTokens) variables() map[string]TokenText {
	all := map[string]TokenText{
		"bos_token": n.BOS, "eos_token": n.EOS, "unk_token": n.Unknown, "sep_token": n.Separator,
		"pad_token": n.Padding, "cls_token": n.Class, "mask_token": n.Mask,
	}
	maps.DeleteFunc(all, func(_ string, text TokenText) bool { return text == "" })
	return all
}

func (n namedTokens) all() []TokenText {
	return slices.AppendSeq(slices.Clone(n.Additional), maps.Values(n.variables()))
}

// TokenText is a token written as a string, or as an object with a content field.
type TokenText string

func (t *TokenText) UnmarshalJSON(data []byte) error {
	var token struct{ Content string }
	if json.Unmarshal(data, &token.Content) != nil && json.Unmarshal(data, &token) != nil {
		return fmt.Errorf("token %.40s is neither a string nor an object with content", data)
	}
	*t = TokenText(token.Content)
	return nil
}

func readConfig(dir string) (tokenizerConfig, error) {
	var config tokenizerConfig
	path := filepath.Join(dir, files.Config)
	if err := files.ReadOptionalJSON(path, &config); err != nil {
		return config, err
	}
	if config.SplitSpecialTokens {
		return config, fault.In(fault.Unsupported("split_special_tokens"), "%s", path)
	}
	if config.AddedTokens != nil {
		// As in transformers, added_tokens_decoder supersedes the older file.
		return config, nil
	}
	err := files.ReadOptionalJSON(filepath.Join(dir, "special_tokens_map.json"), &config.namedTokens)
	return config, err
}
