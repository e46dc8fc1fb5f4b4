package tokenizer

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// gpt2Pattern is the split that a ByteLevel stage applies unless use_regex is false.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A splitter passes the non-empty parts of text to next, up to its first error. atStart says that
// text begins the whole input.
type splitter func(text string, atStart bool, next func(word string) error) error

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

// chain returns a function that passes each word of a text to addWord, which must set started.
func (p preTokenizer) chain(started *bool, addWord func(word string) error) func(text string) error {
	if len(p) == 0 {
		return addWord
	}
	next := p[1:].chain(started, addWord)
	return func(text string) error { return p[0](text, !*started, next) }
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
	return nil, Unsupported("%s", stage.kind)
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
		return nil, Unsupported("Split with behavior %q and invert %t", options.Behavior, options.Invert)
	}
	if options.Pattern.Regex == kimiPattern {
		return []splitter{splitKimi}, nil
	}
	// regexp2 compiles this Oniguruma syntax without complaint, to mean something else.
	for _, syntax := range []string{"&&", "[[", "[:", `\h`, `\H`} {
		if strings.Contains(options.Pattern.Regex, syntax) {
			return nil, Unsupported("Split pattern with %s", syntax)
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
	return func(text string, _ bool, next func(string) error) error { return next(rewrite(text)) }
}

// isolate makes a word of each match and of each gap between matches.
func isolate(expression string) (splitter, error) {
	// Multiline is Oniguruma's default. A long run of white space needs a deep stack.
	re, err := regexp2.Compile(expression, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("split pattern: %w", err)
	}
	return func(text string, _ bool, next func(string) error) (err error) {
		chars, done := []rune(text), 0
		// cut passes on the text before the character at end, and reports whether to go on.
		cut := func(end int) bool {
			size := 0
			for _, char := range chars[done:end] {
				size += utf8.RuneLen(char)
			}
			if size > 0 {
				err = next(text[:size])
			}
			text, done = text[size:], end
			return err == nil
		}
		failure := re.FindRunesMatches(chars, 0, func(match regexp2.MatchView) bool {
			start, length, _ := match.GroupRange(0)
			return cut(start) && cut(start+length)
		})
		if failure == nil && err == nil {
			cut(len(chars))
		}
		return cmp.Or(failure, err)
	}, nil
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
		return m, Unsupported("Metaspace with prepend_scheme %q", m.PrependScheme)
	}
	if utf8.RuneCountInString(m.Replacement) != 1 {
		return m, fmt.Errorf("the Metaspace replacement %q is not one character", m.Replacement)
	}
	return m, nil
}

func (m metaspace) split(text string, atStart bool, next func(string) error) error {
	text = strings.ReplaceAll(text, " ", m.Replacement)
	if m.PrependScheme == "always" || m.PrependScheme == "first" && atStart {
		text = m.Replacement + strings.TrimPrefix(text, m.Replacement)
	}
	for m.Split {
		end := strings.Index(text[1:], m.Replacement) + 1
		if end == 0 {
			break
		}
		if err := next(text[:end]); err != nil {
			return err
		}
		text = text[end:]
	}
	return next(text)
}
