package engine_test

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const paintSchema = `{"type":"object","properties":{"color":{"enum":["red","green"]},"label":{"type":"string","maxLength":8}},"required":["color","label"],"additionalProperties":false}`

var (
	paint   = []chat.Tool{{Name: "paint", Parameters: json.RawMessage(paintSchema), Strict: new(true)}}
	oneCall = chat.TemplateOptions{Tools: paint, ToolChoice: chat.ToolChoice{Mode: chat.ToolsRequired, OneCall: true}}
	hello   = []chat.Message{{Role: "user", Content: "Hello"}}
)

func validate(schema json.RawMessage, text string) error {
	document, schemaErr := jsonschema.UnmarshalJSON(strings.NewReader(string(schema)))
	value, valueErr := jsonschema.UnmarshalJSON(strings.NewReader(text))
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := errors.Join(schemaErr, valueErr, compiler.AddResource("mem:///schema.json", document)); err != nil {
		return err
	}
	compiled, err := compiler.Compile("mem:///schema.json")
	if err != nil {
		return err
	}
	return compiled.Validate(value)
}

func pattern(t *testing.T, text string) *grammar.Grammar {
	g, err := grammar.Regexp(text)
	require.NoError(t, err)
	return g
}

// babbling returns an engine whose model has random logits.
func babbling(t *testing.T, m chattest.Model, config engine.Config) *engine.Engine {
	config.Tokenizer, config.Template = m.Tokenizer, m.Template
	e, err := engine.New(&spectest.Target{Vocabulary: m.Tokenizer.Vocabulary(), MaxContext: 2048}, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func message(t *testing.T, e *engine.Engine, req engine.Request) (chat.Message, *engine.Summary) {
	t.Helper()
	m, summary, err := engine.Collect(e.Chat(t.Context(), hello, req))
	require.NoError(t, err)
	return m, summary
}

func TestConstrainedAnswersKeepTheirBitsWithAnyDraft(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiWithTools(t))
	content, err := grammar.Schema([]byte(paintSchema))
	require.NoError(t, err)
	thinkEnd, _ := m.Tokenizer.MarkerID("</think>")
	reasoned := 0
	for seed := range uint64(4) {
		for _, req := range []engine.Request{{Grammar: content}, {Template: oneCall}, {Template: chat.TemplateOptions{Tools: paint, ToolChoice: chat.ToolChoice{OneCall: true}}, Grammar: content}} {
			req.Sampling, req.Logprobs = &speculative.Sampling{Temperature: 1, Seed: seed, Bias: map[int]float32{thinkEnd: 7}}, true
			e := babbling(t, m, engine.Config{})
			want := succeed(t, e.Chat(t.Context(), hello, req))
			answer, _ := message(t, e, req)
			reasoned += len(answer.Reasoning)
			if req.Grammar == nil || len(answer.ToolCalls) > 0 {
				require.Len(t, answer.ToolCalls, 1)
				answer.Content += answer.ToolCalls[0].Arguments
			}
			require.NoError(t, validate(paint[0].Parameters, answer.Content))

			script := [][]int{slices.Concat(want.summary.Prompt, want.tokens)}
			for _, draft := range []speculative.Draft{
				spectest.Script{Texts: script}, spectest.Script{Texts: script, Branch: true, Spoil: func(at int) bool { return at%5 == 0 }},
				spectest.Random{Vocabulary: m.Tokenizer.Vocabulary(), Branch: true},
			} {
				drafted := babbling(t, m, engine.Config{Decoder: speculative.Options{Draft: draft, DraftTokens: 6}})
				got := succeed(t, drafted.Chat(t.Context(), hello, req))
				require.Equal(t, want.tokens, got.tokens)
				require.Equal(t, want.logprobs, got.logprobs)
			}
		}
	}
	require.Positive(t, reasoned)
}

// answering returns an engine whose model would answer hello with text, and whose draft proposes that.
func answering(t *testing.T, m chattest.Model, opts chat.TemplateOptions, text string, depth int, adjust ...func(*engine.Config)) *engine.Engine {
	prompt, err := m.Template.Encode(hello, opts)
	require.NoError(t, err)
	whole := slices.Concat(prompt, encode(t, m.Tokenizer, chattest.Expand(text)), m.Tokenizer.EndTokens()[:1])
	return reciting(t, m.Tokenizer, whole, depth, append(adjust, func(c *engine.Config) { c.Template = m.Template })...)
}

func TestTheGrammarStartsWhereverReasoningEndsInAProposal(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("hermes"))
	req := engine.Request{Grammar: pattern(t, "yes"), Sampling: &speculative.Sampling{}}
	for depth := range 9 {
		// The model and the draft both go on with what the grammar bans.
		answer, summary := message(t, answering(t, m, req.Template, "⟨no, no⟩no", depth), req)
		require.Equal(t, chat.Message{Role: "assistant", Reasoning: "no, no", Content: "yes"}, answer, depth)
		require.Equal(t, speculative.FinishStop, summary.FinishReason)
	}
}

func TestToolsAloneGiveWayToAMaskAndToIgnoreEnd(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("hermes"))
	opts := chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Strict: new(true)}}}
	e := answering(t, m, opts, `«{"name": "g", "arguments": 1}»`, 3)
	anything, err := grammar.NewVocabulary(m.Tokenizer, m.Tokenizer.EndTokens()).NewMask((*grammar.Grammar)(core.AnyText()))
	require.NoError(t, err)
	for want, req := range map[string]engine.Request{"g, masked": {Mask: anything}, "g, unending": {IgnoreEnd: true}, "f": {}} {
		req.Template, req.Sampling, req.MaxTokens = opts, &speculative.Sampling{}, 40
		answer, _ := message(t, e, req)
		require.NotEmpty(t, answer.ToolCalls, want)
		assert.Equal(t, want[:1], answer.ToolCalls[0].Name, want)
	}
}

func TestConstraintsThatCannotBeMetAreInvalid(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("hermes"))
	e, yes := babbling(t, m, engine.Config{}), pattern(t, "y")
	mask, err := grammar.NewVocabulary(m.Tokenizer, m.Tokenizer.EndTokens()).NewMask(yes)
	require.NoError(t, err)
	never := map[int]float32{encode(t, m.Tokenizer, "y")[0]: float32(math.Inf(-1))}
	for want, req := range map[string]engine.Request{
		"a Mask of its own":   {Grammar: yes, Mask: mask},
		"has a Mask":          {Template: oneCall, Mask: mask},
		"ignores end tokens":  {Grammar: yes, IgnoreEnd: true},
		"did not come from":   {Grammar: new(grammar.Grammar)},
		"not among the tools": {Template: chat.TemplateOptions{Tools: paint, ToolChoice: chat.ToolChoice{Name: "g"}}},
		`strict tool "f"`:     {Template: chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Parameters: json.RawMessage(`{"type": "array"}`), Strict: new(true)}}}},
		"token":               {Grammar: yes, Template: chat.TemplateOptions{Thinking: new(false)}, Sampling: &speculative.Sampling{Bias: never}},
	} {
		err := failure(t, e.Chat(t.Context(), hello, req))
		assert.ErrorIs(t, err, speculative.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	require.Equal(t, "y", succeed(t, e.Generate(t.Context(), "a", engine.Request{Grammar: yes})).text)

	err = failure(t, babbling(t, chattest.Model{Tokenizer: m.Tokenizer}, engine.Config{}).Chat(t.Context(), hello, engine.Request{Grammar: yes}))
	assert.ErrorIs(t, err, chat.ErrNoTemplate)
	bare, err := engine.New(new(spectest.Target), engine.Config{})
	require.NoError(t, err)
	err = failure(t, bare.GenerateTokens(t.Context(), []int{1}, engine.Request{Grammar: yes}))
	assert.ErrorIs(t, err, speculative.ErrInvalid)
	assert.ErrorIs(t, err, engine.ErrNoTokenizer)
}

func TestAGrammarEndsByTheDefaultEndTokensAndNotByDefaultStops(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("hermes"))
	end, _ := m.Tokenizer.MarkerID("<|im_start|>")
	e := babbling(t, m, engine.Config{Defaults: engine.Defaults{EndTokens: []int{end}, Stop: []string{"b"}}})
	got := succeed(t, e.Generate(t.Context(), "a", engine.Request{Grammar: pattern(t, "abc")}))
	assert.Equal(t, "abc", got.text)
	assert.Equal(t, end, got.tokens[len(got.tokens)-1])
	assert.Equal(t, "ab", succeed(t, e.Generate(t.Context(), "a", engine.Request{Grammar: pattern(t, "abc"), Stop: []string{"c"}})).text)
}

func TestAGrammarHoldsTheTextOfATokenizerThatDropsASpace(t *testing.T) {
	e := babbling(t, chattest.LoadModel(t, chattest.Fixture("llama2")), engine.Config{})
	for seed := range uint64(4) {
		for _, want := range []string{"the end", " the end"} {
			req := engine.Request{Grammar: pattern(t, want), Sampling: &speculative.Sampling{Temperature: 1, Seed: seed}}
			assert.Equal(t, want, succeed(t, e.Chat(t.Context(), hello, req)).text)
			assert.Equal(t, want, succeed(t, e.Generate(t.Context(), "a", req)).text)
			assert.Equal(t, want, succeed(t, e.Generate(t.Context(), "", req)).text)
		}
	}
}

func TestAnswersToOnePromptHaveMasksOfTheirOwnThroughPauses(t *testing.T) {
	e := babbling(t, chattest.LoadModel(t, chattest.Fixture("smollm2")), engine.Config{Limits: engine.Limits{MaxRunning: 1, MaxUnread: 1}})
	opts := oneCall
	opts.Tools = []chat.Tool{{Name: "paint", Parameters: json.RawMessage(paintSchema), Strict: new(true)}}
	prompt, err := e.ChatPrompt(t.Context(), hello, opts)
	require.NoError(t, err)
	clear(opts.Tools[0].Parameters) // which the prompt has copied
	var all sync.WaitGroup
	for seed := range uint64(4) {
		all.Go(func() {
			req := engine.Request{Template: oneCall, Sampling: &speculative.Sampling{Temperature: 1, Seed: seed}}
			var inner chat.Message
			// The first answer is left unread, and so gives up its place, while the second runs.
			outer, _, err := engine.Collect(func(yield func(engine.Delta, error) bool) {
				for delta, err := range prompt.Generate(t.Context(), req) {
					if len(delta.ToolCalls) > 0 && inner.Role == "" {
						inner, _, err = engine.Collect(prompt.Generate(t.Context(), req))
					}
					if !yield(delta, err) {
						return
					}
				}
			})
			if assert.NoError(t, err) && assert.Len(t, outer.ToolCalls, 1) {
				assert.NoError(t, validate(paint[0].Parameters, outer.ToolCalls[0].Arguments))
				assert.Equal(t, inner, outer)
			}
		})
	}
	all.Wait()
}

func TestToolsThatMayNotBeCalledNeedNoKnownFormat(t *testing.T) {
	dir := chattest.CopyFixture(t, "hermes")
	chattest.Write(t, dir, "chat_template.jinja", "{% if tools %}{{ tools | tojson }}<tool_call>name({% endif %}{{ messages[0].content }}")
	e := babbling(t, chattest.LoadModel(t, dir), engine.Config{})
	none := chat.TemplateOptions{Tools: paint, ToolChoice: chat.ToolChoice{Mode: chat.ToolsNone}}
	for _, req := range []engine.Request{{}, {Grammar: pattern(t, "yes")}} {
		req.MaxTokens, req.Sampling = 5, &speculative.Sampling{}
		want, plain := message(t, e, req)
		req.Template = none
		got, summary := message(t, e, req)
		assert.Equal(t, want, got)
		assert.Equal(t, plain.Prompt, summary.Prompt)
	}
	assert.ErrorIs(t, failure(t, e.Chat(t.Context(), hello, engine.Request{Template: oneCall})), errors.ErrUnsupported)
}
