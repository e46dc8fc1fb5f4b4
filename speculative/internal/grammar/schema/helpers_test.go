package schema_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

// A speller follows grammars with one tokenizer.
type speller struct {
	grammar.Tokenizer
	vocabulary *grammar.Vocabulary
	end        int
	single     [256]int // the token of each byte
}

func newSpeller(t grammar.Tokenizer, end int) *speller {
	s := &speller{Tokenizer: t, vocabulary: grammar.NewVocabulary(t, []int{end}), end: end}
	for id := range t.Vocabulary() {
		if b := t.TokenBytes(id); len(b) == 1 {
			s.single[b[0]] = id
		}
	}
	return s
}

var byBytes = newSpeller(matcher.ByteTokenizer{}, 256)

func (s *speller) mask(t testing.TB, g *grammar.Grammar) *grammar.Mask {
	t.Helper()
	m, err := s.vocabulary.NewMask(g)
	require.NoError(t, err)
	return m
}

func compile(t testing.TB, schema string) *grammar.Mask {
	t.Helper()
	g, err := grammar.Schema([]byte(schema))
	require.NoError(t, err, "%.500s", schema)
	return byBytes.mask(t, g)
}

func has(words []uint64, token int) bool { return words[token/64]>>(token%64)&1 != 0 }

// takes reports whether the mask takes a text and then the end. It leaves the mask at its start.
func (s *speller) takes(t testing.TB, m *grammar.Mask, text string) bool {
	tokens, err := s.EncodeBare(text)
	require.NoError(t, err)
	defer m.Rewind(len(tokens) + 1)
	return !slices.ContainsFunc(append(tokens, s.end), func(token int) bool { return !m.Accept(token) })
}

// takesByMasks is takes, but also checks each token against the whole mask.
func (s *speller) takesByMasks(t testing.TB, m *grammar.Mask, text string) bool {
	tokens, err := s.EncodeBare(text)
	require.NoError(t, err)
	defer m.Rewind(len(tokens) + 1)
	return !slices.ContainsFunc(append(tokens, s.end), func(token int) bool {
		words, err := m.Allowed()
		require.NoError(t, err)
		allowed := has(words, token)
		require.Equal(t, allowed, m.Accept(token))
		return !allowed
	})
}

// takesInSomeOrder is takes for a compact value, whose members it tries in every order.
func (s *speller) takesInSomeOrder(m *grammar.Mask, text string) bool {
	// Each of these takes its part of the text, and then calls then for the rest.
	write := func(text string, then func() bool) bool {
		taken := 0
		for taken < len(text) && m.Accept(s.single[text[taken]]) {
			taken++
		}
		defer m.Rewind(taken)
		return taken == len(text) && then()
	}
	var value func(text string, then func() bool) bool
	var list func(before string, parts [][2]string, end string, then func() bool) bool
	list = func(before string, parts [][2]string, end string, then func() bool) bool {
		for i, part := range parts {
			rest := func() bool { return list(",", slices.Delete(slices.Clone(parts), i, i+1), end, then) }
			if ok := write(before+part[0], func() bool { return value(part[1], rest) }); ok || end == "]" {
				return ok
			}
		}
		return len(parts) == 0 && write(end, then)
	}
	value = func(text string, then func() bool) bool {
		if text[0] != '[' && text[0] != '{' {
			return write(text, then)
		}
		return write(text[:1], func() bool { return list("", partsOf(text), text[len(text)-1:], then) })
	}
	return value(text, func() bool {
		ended := m.Accept(s.end)
		if ended {
			m.Rewind(1)
		}
		return ended
	})
}

// partsOf returns the items or members of a compact value, each as its key and colon, and its value.
func partsOf(text string) (parts [][2]string) {
	next := func() string {
		var part json.RawMessage
		if err := json.NewDecoder(strings.NewReader(text[1:])).Decode(&part); err != nil {
			panic(err)
		}
		text = text[1+len(part):]
		return string(part)
	}
	for keyed := text[0] == '{'; len(text) > 2; {
		var key string
		if keyed {
			key = next() + ":"
		}
		parts = append(parts, [2]string{key, next()})
	}
	return parts
}

// walk follows the mask at random from a start, and ever more often closes what is open. It reports
// whether it came to the end, and leaves the mask at its start.
func (s *speller) walk(t testing.TB, m *grammar.Mask, random *rand.Rand, start []int) (text string, ended bool) {
	const wandering, most = 60, 1500
	var out []byte
	defer m.Rewind(len(start) + most)
	accept := func(token int) {
		if !m.Accept(token) {
			t.Fatalf("%q is allowed after %q, but not accepted", s.TokenBytes(token), out)
		}
		out = append(out, s.TokenBytes(token)...)
	}
	for _, token := range start {
		accept(token)
	}
	for step := range most {
		words, err := m.Allowed()
		if errors.Is(err, grammar.ErrTooComplex) {
			break
		} else if err != nil {
			t.Fatalf("after %q: %v", out, err)
		}
		among := func(characters string) (tokens []int) {
			for _, b := range []byte(characters) {
				if has(words, s.single[b]) {
					tokens = append(tokens, s.single[b])
				}
			}
			return tokens
		}
		closing := random.IntN(wandering) < min(step, wandering*9/10)
		var tokens []int
		if closing {
			tokens = among(`"]}`)
		}
		if tokens == nil && random.IntN(4) > 0 {
			tokens = among(`abcfnt0123456789-.:,@/"[]{}`)
		}
		if tokens == nil {
			tokens = anyOf(words, random)
		}
		switch {
		case tokens == nil:
			t.Fatalf("a dead end after %q", out)
		case tokens[0] == s.end || closing && has(words, s.end):
			return string(out), true
		}
		accept(tokens[random.IntN(len(tokens))])
	}
	return string(out), false
}

// anyOf returns one of the allowed tokens, or nil.
func anyOf(words []uint64, random *rand.Rand) []int {
	count := 0
	for _, word := range words {
		count += bits.OnesCount64(word)
	}
	skip := random.IntN(max(count, 1))
	for i, word := range words {
		if n := bits.OnesCount64(word); skip >= n {
			skip -= n
			continue
		}
		for range skip {
			word &= word - 1
		}
		return []int{64*i + bits.TrailingZeros64(word)}
	}
	return nil
}

// ecmaRegexp gives the validator the dialect that the specification names, in place of Go's.
type ecmaRegexp struct{ *regexp2.Regexp }

func (re ecmaRegexp) MatchString(text string) bool {
	matched, err := re.Regexp.MatchString(text)
	return matched && err == nil
}

func compileECMA(pattern string) (jsonschema.Regexp, error) {
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript)
	return ecmaRegexp{re}, err
}

// uriTemplate replaces the validator's own check, which parses a template as a URL, and so rejects
// RFC 6570's {?query} and http://{host}.
var uriTemplate = &jsonschema.Format{Name: "uri-template", Validate: func(v any) error {
	text, _ := v.(string)
	for i, part := range strings.Split(text, "{") {
		if strings.Count(part, "}") != min(i, 1) || strings.HasPrefix(part, "}") {
			return errors.New("its braces do not hold expressions")
		}
	}
	return nil
}}

// validator returns an independent check of a JSON text.
func validator(t testing.TB, schema []byte) func(text string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	require.NoError(t, err)
	c := jsonschema.NewCompiler()
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.AssertFormat()
	c.UseRegexpEngine(compileECMA)
	c.RegisterFormat(uriTemplate)
	require.NoError(t, c.AddResource("schema:///root", document))
	compiled, err := c.Compile("schema:///root")
	require.NoError(t, err, "%s", schema)
	return func(text string) error {
		if !utf8.ValidString(text) {
			return errors.New("it is not UTF-8")
		}
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

// checkWalks returns how many of the walks ended. The validator must accept all those.
func checkWalks(t testing.TB, schema string, m *grammar.Mask, validate func(string) error, random *rand.Rand, walks int) (ended int) {
	t.Helper()
	for range walks {
		if text, ok := byBytes.walk(t, m, random, nil); ok {
			ended++
			require.NoError(t, validate(text), "%s\n%s", schema, text)
		}
	}
	return ended
}
