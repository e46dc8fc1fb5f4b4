package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/files"
)

// A tiktoken.model does not record how text is split, and other families split it otherwise. The
// checks here look for signs of another family, and pass where there is none.

const (
	kimiClass = "TikTokenTokenizer"
	kimiCode  = "tokenization_kimi." + kimiClass
)

// describesKimi reports whether the config is positively Kimi's. It is false for a config with no sign of any
// family.
func describesKimi(config tokenizerConfig, template string) bool {
	silent := config.TokenizerClass == "" && autoTokenizer(config) == "" && len(config.AddedTokens) == 0
	return !silent && checkKimiConfig(config, template) == nil
}

func checkKimiConfig(config tokenizerConfig, template string) error {
	if class := config.TokenizerClass; class != "" && class != kimiClass {
		return notKimi(files.Config+" has tokenizer_class %q, not %q", class, kimiClass)
	}
	// The class's name is not enough: Kimi-Audio gives it to Qwen's vocabulary.
	if code := autoTokenizer(config); code != "" && code != kimiCode && !strings.HasSuffix(code, "--"+kimiCode) {
		return notKimi(files.Config+" has %q in auto_map, not %q", code, kimiCode)
	}
	if len(realNames(config.AddedTokens)) > 0 && !namesKimi(config) && !strings.Contains(template, kimiMiddle) {
		return notKimi(files.Config+" has neither %s nor %s in added_tokens_decoder, and no chat template has the latter", kimiEOS, kimiMiddle)
	}
	return nil
}

func namesKimi(config tokenizerConfig) bool {
	names := realNames(config.AddedTokens)
	return names[kimiEOS] || names[kimiMiddle] || names[K3MessageEnd]
}

// autoTokenizer returns the first class that auto_map lists for the tokenizer, as "module.Class" or
// "repository--module.Class", or nothing. In older files auto_map is the list itself.
func autoTokenizer(config tokenizerConfig) string {
	var classes struct{ AutoTokenizer []string }
	if json.Unmarshal(config.AutoMap, &classes) != nil && json.Unmarshal(config.AutoMap, &classes.AutoTokenizer) != nil {
		return ""
	}
	return cmp.Or(classes.AutoTokenizer...)
}

// checkKimiVocabulary looks for a space before a Han letter, which Kimi's pattern never leaves in
// one word and the patterns descended from GPT-2's do.
func checkKimiVocabulary(model *tiktoken) error {
	for _, token := range model.tokens {
		if rest, spaced := strings.CutPrefix(token, " "); spaced {
			if char, _ := utf8.DecodeRuneInString(rest); classOf(char) == han|letter {
				return notKimi("Kimi's split cannot produce its token %q", token)
			}
		}
	}
	return nil
}

func notKimi(format string, args ...any) error {
	return fault.Errorf(errors.ErrUnsupported, "only Kimi's tiktoken.model can be read, and "+format, args...)
}
