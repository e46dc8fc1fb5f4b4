// Package scripted gives tests a model in Kimi's chat format that says fixed lines.
package scripted

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// MaxContext is a new model's limit, in tokens.
const MaxContext = 1024

const (
	turn = "<|im_end|><|im_assistant|>assistant<|im_middle|><think>"
	// Logits that would choose this byte are NaN.
	poison = 0
)

// After a cue the model gives its reply, and after anything else an end token.
var script = []struct{ cue, reply string }{
	{"Hello" + turn + "</think>", "Hé.<|im_end|>"},
	{"Hello" + turn, "A greeting.</think>Hi, 世界!<|im_end|>"},
	{"Weather?" + turn, "Two cities.</think><|tool_calls_section_begin|>" +
		`<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{"city": "Oslo"}<|tool_call_end|>` +
		`<|tool_call_begin|>functions.weather:1<|tool_call_argument_begin|>{"city": "北京"}<|tool_call_end|>` +
		"<|tool_calls_section_end|><|im_end|>"},
	{"functions.weather:1\nsun" + turn, "</think>Snow and sun.<|im_end|>"},
	{"Fail" + turn, "So far so good\x00"},
	{"1 2", " 3 é 4[EOS]"},
}

// A Model has a token for each byte, whose id is that byte, and Kimi's markers.
type Model struct {
	Tokenizer *chat.Tokenizer
	Template  *chat.Template
	// MaxContext and PrefixReuse are as in [speculative.TargetInfo]. Engine reads them.
	MaxContext  int
	PrefixReuse bool
	// Vision makes it take images, each as a token for every 16 pixels. It never decodes them.
	Vision bool
	// BeforePass, if set, is called by the engine's goroutine for each pass of each sequence.
	BeforePass func(ctx context.Context)
	// Open counts the sequences that have not been closed.
	Open atomic.Int64

	lines []line
}

type line struct{ cue, whole []int }

// New returns a model.
func New(t testing.TB) *Model {
	m := &Model{MaxContext: MaxContext}
	m.Tokenizer, m.Template = load(t)
	for _, s := range script {
		m.add(t, s.cue, s.reply)
	}
	return m
}

// Reply adds to the script a whole turn, reasoning first, that follows a message with this ending.
func (m *Model) Reply(t testing.TB, ending, reply string) { m.add(t, ending+turn, reply+"<|im_end|>") }

// Follow adds to the script the tokens that come after a prompt, which may be in any format.
func (m *Model) Follow(prompt, reply []int) {
	m.lines = append(m.lines, line{prompt, slices.Concat(prompt, reply)})
}

func (m *Model) add(t testing.TB, cueText, reply string) {
	cue, err := m.Tokenizer.Encode(cueText)
	require.NoError(t, err)
	whole, err := m.Tokenizer.Encode(cueText + reply)
	require.NoError(t, err)
	m.lines = append(m.lines, line{cue, whole})
}

// Engine returns an engine over the model, which ends with the test. Its draft proposes
// four tokens, of which the last is wrong.
func (m *Model) Engine(t testing.TB, limits engine.Limits) *engine.Engine {
	e, err := engine.New(newTarget(m), engine.Config{
		Decoder:   speculative.Options{Draft: speculative.DraftFunc(m.propose), DraftTokens: 4},
		Tokenizer: m.Tokenizer, Template: m.Template, Limits: limits,
		Defaults: engine.Defaults{EndTokens: m.Tokenizer.EndTokens()},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Shutdown(t.Context())) })
	return e
}

func (m *Model) next(text []int) int {
	for _, l := range m.lines {
		for said := len(l.cue); said < len(l.whole) && said <= len(text); said++ {
			if slices.Equal(text[len(text)-said:], l.whole[:said]) {
				return l.whole[said]
			}
		}
	}
	return m.Tokenizer.EndTokens()[0]
}

func (m *Model) propose(_ context.Context, query speculative.Query) speculative.Proposal {
	text := slices.Clone(query.Tokens)
	for range query.Budget - 1 {
		text = append(text, m.next(text))
	}
	guesses := append(text[len(query.Tokens):], '~')
	return speculative.Proposal{Tokens: guesses, Parents: speculative.Chain(speculative.Root, len(guesses))}
}

// Hold makes the model's passes wait until they are cancelled, or until release.
func (m *Model) Hold() (release func()) {
	released := make(chan struct{})
	m.BeforePass = func(ctx context.Context) {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return func() { close(released) }
}
