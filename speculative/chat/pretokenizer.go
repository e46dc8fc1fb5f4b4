package chat

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// gpt2Pattern is the split that a ByteLevel stage applies unless use_regex is false.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A splitter appends the non-empty parts of text to words. atStart says that text begins the
// whole input.
type splitter func(words []string, text string, atStart bool) ([]string, error)

// preTokenizer cuts text into words, spelled as in the vocabulary. No token spans two words.
type preTokenizer []splitter

func newPreTokenizer(file *tokenizerFile) (preTokenizer, error) {
	var steps preTokenizer
	err := file.eachComponent("pre_tokenizer", "pretokenizers", func(stage component) error {
		more, err := newSplitters(stage)
		steps = append(steps, more...)
		return err
	})
	return steps, err
}

func (p preTokenizer) split(text string, atStart bool) ([]string, error) {
	words := []string{text}
	for _, step := range p {
		parts := make([]string, 0, len(words))
		for i, word := range words {
			var err error
			if parts, err = step(parts, word, atStart && i == 0); err != nil {
				return nil, err
			}
		}
		words = parts
	}
	return words, nil
}

func newSplitters(stage component) ([]splitter, error) {
	switch stage.kind {
	case "Split":
		return newSplit(stage)
	case "Digits":
		return newDigits(stage)
	case "ByteLevel":
		return newByteLevel(stage)
	case "Metaspace":
		options, err := decodeMetaspace(stage)
		return []splitter{options.split}, err
	}
	return nil, unsupported("%s", stage.kind)
}

type splitOptions struct {
	Pattern  pattern
	Behavior string
	Invert   bool
}

func newSplit(stage component) ([]splitter, error) {
	var options splitOptions
	if err := stage.decode(&options); err != nil {
		return nil, err
	}
	if options.Behavior != "Isolated" || options.Invert {
		return nil, unsupported("Split with behavior %q and invert %t", options.Behavior, options.Invert)
	}
	if options.Pattern.Regex == kimiPattern {
		return []splitter{splitKimi}, nil
	}
	// regexp2 compiles this Oniguruma syntax without complaint, to mean something else.
	for _, syntax := range []string{"&&", "[[", "[:", `\h`, `\H`} {
		if strings.Contains(options.Pattern.Regex, syntax) {
			return nil, unsupported("Split pattern with %s", syntax)
		}
	}
	if options.Pattern.Regex == "" {
		options.Pattern.Regex = regexp2.Escape(options.Pattern.String)
	}
	step, err := isolate(options.Pattern.Regex)
	return []splitter{step}, err
}

func newDigits(stage component) ([]splitter, error) {
	var options struct {
		Individual bool `json:"individual_digits"`
	}
	if err := stage.decode(&options); err != nil {
		return nil, err
	}
	expression := `\p{N}+`
	if options.Individual {
		expression = `\p{N}`
	}
	step, err := isolate(expression)
	return []splitter{step}, err
}

// byteLevelOptions matter only in the pre-tokenizer, though the post-processor and the decoder
// carry them too.
type byteLevelOptions struct {
	AddPrefixSpace bool `json:"add_prefix_space"`
	TrimOffsets    bool `json:"trim_offsets"`
	UseRegex       bool `json:"use_regex"`
}

func newByteLevel(stage component) ([]splitter, error) {
	options := byteLevelOptions{UseRegex: true}
	if err := stage.decode(&options); err != nil {
		return nil, err
	}
	var steps []splitter
	if options.AddPrefixSpace {
		steps = append(steps, rewriteWords(func(word string) string { return " " + strings.TrimPrefix(word, " ") }))
	}
	if options.UseRegex {
		step, err := isolate(gpt2Pattern)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return append(steps, rewriteWords(spellBytes)), nil
}

func rewriteWords(rewrite func(string) string) splitter {
	return func(words []string, text string, _ bool) ([]string, error) {
		return append(words, rewrite(text)), nil
	}
}

// isolate makes a word of each match and of each gap between matches.
func isolate(expression string) (splitter, error) {
	// Multiline is Oniguruma's default. A long run of white space needs a deep stack.
	re, err := regexp2.Compile(expression, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("split pattern: %w", err)
	}
	return func(words []string, text string, _ bool) ([]string, error) {
		matches, err := re.FindAllStringIndex(text, -1)
		done := 0
		for _, match := range matches {
			words = appendNonEmpty(words, text[done:match[0]])
			words = appendNonEmpty(words, text[match[0]:match[1]])
			done = match[1]
		}
		return appendNonEmpty(words, text[done:]), err
	}, nil
}

func appendNonEmpty(words []string, word string) []string {
	if word == "" {
		return words
	}
	return append(words, word)
}

// metaspace writes spaces as a visible character, as SentencePiece does.
type metaspace struct {
	Replacement   string
	PrependScheme string `json:"prepend_scheme"`
	Split         bool
	// Older files have these two.
	AddPrefixSpace bool   `json:"add_prefix_space"`
	StrRep         string `json:"str_rep"`
}

func decodeMetaspace(stage component) (metaspace, error) {
	m := metaspace{PrependScheme: "always", Split: true, AddPrefixSpace: true}
	if err := stage.decode(&m); err != nil {
		return m, err
	}
	if !m.AddPrefixSpace {
		m.PrependScheme = "never"
	}
	if m.PrependScheme != "always" && m.PrependScheme != "first" && m.PrependScheme != "never" {
		return m, unsupported("Metaspace with prepend_scheme %q", m.PrependScheme)
	}
	if utf8.RuneCountInString(m.Replacement) != 1 {
		return m, fmt.Errorf("the Metaspace replacement %q is not one character", m.Replacement)
	}
	return m, nil
}

func (m metaspace) split(words []string, text string, atStart bool) ([]string, error) {
	text = strings.ReplaceAll(text, " ", m.Replacement)
	if m.PrependScheme == "always" || m.PrependScheme == "first" && atStart {
		text = m.Replacement + strings.TrimPrefix(text, m.Replacement)
	}
	for m.Split {
		next := strings.Index(text[1:], m.Replacement) + 1
		if next == 0 {
			break
		}
		words, text = append(words, text[:next]), text[next:]
	}
	return append(words, text), nil
}
