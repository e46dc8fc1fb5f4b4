package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"github.com/eaglet/eaglet/internal/fault"
)

// gpt2Pattern is the split that a ByteLevel stage applies unless use_regex is false.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A splitter passes the non-empty parts of text to next, up to its first error. atStart says that
// text begins the whole input.
type splitter func(text string, atStart bool, next func(word string) error) error

// preTokenizer cuts text into words, spelled as in the vocabulary. No token spans two words.
type preTokenizer struct {
	steps []splitter
	// splitsAsKimi is true if a Split stage has Kimi's pattern.
	splitsAsKimi bool
}

// chain returns a function that passes each word of a text to addWord, which must set started.
func (p *preTokenizer) chain(started *bool, addWord func(word string) error) func(text string) error {
	first := addWord
	for _, split := range slices.Backward(p.steps) {
		next := first
		first = func(text string) error { return split(text, !*started, next) }
	}
	return first
}

func (p *preTokenizer) add(stage component) error {
	switch stage.kind {
	case "Split":
		return p.addSplit(stage)
	case "Digits":
		return p.addDigits(stage)
	case "ByteLevel":
		return p.addByteLevel(stage)
	case "Metaspace":
		options, err := decodeMetaspace(stage)
		p.steps = append(p.steps, options.split)
		return err
	}
	return fault.Unsupported("%s", stage.kind)
}

func (p *preTokenizer) addSplit(stage component) error {
	var options struct {
		Pattern  pattern
		Behavior string
		Invert   bool
	}
	if err := stage.decode(&options); err != nil {
		return err
	}
	if options.Behavior != "Isolated" || options.Invert {
		return fault.Unsupported("Split with behavior %q and invert %t", options.Behavior, options.Invert)
	}
	switch options.Pattern.Regex {
	case kimiPattern:
		p.steps, p.splitsAsKimi = append(p.steps, splitKimi), true
		return nil
	case o200kPattern:
		p.steps = append(p.steps, splitO200k)
		return nil
	}
	// regexp2 compiles this Oniguruma syntax without complaint, to mean something else.
	for _, syntax := range []string{"&&", "[[", "[:", `\h`, `\H`} {
		if strings.Contains(options.Pattern.Regex, syntax) {
			return fault.Unsupported("Split pattern with %s", syntax)
		}
	}
	return p.isolate(cmp.Or(options.Pattern.Regex, regexp2.Escape(options.Pattern.String)))
}

func (p *preTokenizer) addDigits(stage component) error {
	var options struct {
		Individual bool `json:"individual_digits"`
	}
	if err := stage.decode(&options); err != nil {
		return err
	}
	if options.Individual {
		return p.isolate(`\p{N}`)
	}
	return p.isolate(`\p{N}+`)
}

// byteLevelOptions matter only in the pre-tokenizer, though the post-processor and the decoder
// carry them too.
type byteLevelOptions struct {
	AddPrefixSpace bool `json:"add_prefix_space"`
	TrimOffsets    bool `json:"trim_offsets"`
	UseRegex       bool `json:"use_regex"`
}

func (p *preTokenizer) addByteLevel(stage component) error {
	options := byteLevelOptions{UseRegex: true}
	err := stage.decode(&options)
	if options.AddPrefixSpace {
		p.rewriteWords(func(word string) string { return " " + strings.TrimPrefix(word, " ") })
	}
	if options.UseRegex && err == nil {
		err = p.isolate(gpt2Pattern)
	}
	p.rewriteWords(spellBytes)
	return err
}

func (p *preTokenizer) rewriteWords(rewrite func(string) string) {
	p.steps = append(p.steps, func(text string, _ bool, next func(string) error) error { return next(rewrite(text)) })
}

// isolate adds a step that makes a word of each match and of each gap between matches.
func (p *preTokenizer) isolate(expression string) error {
	// Multiline is Oniguruma's default. A long run of white space needs a deep stack.
	re, err := regexp2.Compile(expression, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return fault.In(err, "the split pattern")
	}
	p.steps = append(p.steps, func(text string, _ bool, next func(string) error) (err error) {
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
	})
	return nil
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
		return m, fault.Unsupported("Metaspace with prepend_scheme %q", m.PrependScheme)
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
