package tokenizer

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/files"
)

// addedToken is found in the text as a whole, before any merging. A special one is a marker.
type addedToken struct {
	ID      int `json:"-"`
	Content string
	Special bool
	// Normalized tokens are looked for after normalization, the others before.
	Normalized bool
	// LStrip and RStrip make the token swallow the white space beside it.
	LStrip, RStrip bool
	SingleWord     bool `json:"single_word"`
	// decoded makes a marker give its text in decoding, as other markers do not.
	decoded bool
}

// listAddedTokens returns the added tokens of tokenizer.json, and then those of the config.
func listAddedTokens(file *tokenizerFile, config tokenizerConfig) ([]addedToken, error) {
	var listed []addedToken
	if raw := file.sections["added_tokens"]; raw != nil {
		var saved []struct {
			addedToken
			ID pyjson.Count
		}
		if err := json.Unmarshal(raw, &saved); err != nil {
			return nil, err
		}
		for _, token := range saved {
			token.addedToken.ID = int(token.ID)
			listed = append(listed, token.addedToken)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(config.AddedTokens)) {
		token := config.AddedTokens[id]
		token.ID = id
		listed = append(listed, token)
	}
	return listed, nil
}

// collectAddedTokens joins listed tokens of one name, and marks as special every token that the config names.
func collectAddedTokens(listed []addedToken, config tokenizerConfig, model *bpe) ([]*addedToken, error) {
	byContent := map[string]*addedToken{}
	for _, token := range listed {
		if err := checkID(token.Content, token.ID); err != nil {
			return nil, err
		}
		if token.SingleWord {
			return nil, fault.Unsupported("single_word, on %q", token.Content)
		}
		if first := byContent[token.Content]; first != nil {
			token.ID = first.ID // the config may change a token's flags, but not its id
		}
		byContent[token.Content] = &token
	}
	for _, name := range config.all() {
		content := string(name)
		if token := byContent[content]; token != nil {
			token.Special = true
		} else if id := model.id(content); id != noToken {
			byContent[content] = &addedToken{ID: int(id), Content: content, Special: true}
		}
	}
	for _, token := range byContent {
		if !token.Special && steers(token.Content) {
			token.Special, token.decoded = true, true
		}
	}
	delete(byContent, "")
	if config.EOS != "" && byContent[string(config.EOS)] == nil {
		return nil, unknownEOS(config.EOS)
	}
	return slices.SortedFunc(maps.Values(byContent), func(a, b *addedToken) int {
		return strings.Compare(a.Content, b.Content)
	}), nil
}

func unknownEOS(eos TokenText) error {
	return fmt.Errorf("the eos_token %q of %s is not in the vocabulary", eos, files.Config)
}

// A segment is a text, which may be empty, and the added token after it. The last has no token.
type segment struct {
	text  string
	token *addedToken
}

// tokenTrie finds added tokens in text: the leftmost first, then the longest.
type tokenTrie struct {
	token    *addedToken
	children map[byte]*tokenTrie
}

func (t *tokenTrie) insert(text string, token *addedToken) {
	for i := range len(text) {
		if t.children == nil {
			t.children = map[byte]*tokenTrie{}
		}
		if t.children[text[i]] == nil {
			t.children[text[i]] = &tokenTrie{}
		}
		t = t.children[text[i]]
	}
	t.token = token
}

// longestPrefix returns the longest token that text begins with, or nil, and its length.
func (t *tokenTrie) longestPrefix(text string) (token *addedToken, length int) {
	for i := range len(text) {
		if t = t.children[text[i]]; t == nil {
			break
		}
		if t.token != nil {
			token, length = t.token, i+1
		}
	}
	return token, length
}

// split cuts text at the tokens.
func (t *tokenTrie) split(text string) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		done := 0
		for i := 0; i < len(text) && t.children != nil; {
			token, length := t.longestPrefix(text[i:])
			if token == nil {
				i++
				continue
			}
			if !yield(segment{text[done:i], token}) {
				return
			}
			i += length
			done = i
		}
		yield(segment{text: text[done:]})
	}
}

// tokenFinder looks for a set of added tokens before and after normalization.
type tokenFinder struct{ raw, normalized tokenTrie }

func (f *tokenFinder) insert(token *addedToken, n normalizer) {
	if token.Normalized {
		f.normalized.insert(n.apply(token.Content), token)
	} else {
		f.raw.insert(token.Content, token)
	}
}
