package engine_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

const answer = "The eagle 🦅 flew over 北京, and the eaglet followed."

func TestStopStringsActAlikeAtAnyDepth(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	prompt := encode(t, tokenizer, "<|im_start|>")
	text := slices.Concat(prompt, encode(t, tokenizer, answer+"<|im_end|>more"))
	for _, c := range []struct {
		stops []string
		want  string
	}{
		{nil, answer},
		{[]string{"eaglet"}, "The eagle 🦅 flew over 北京, and the "},
		{[]string{"京, a"}, "The eagle 🦅 flew over 北"},
		{[]string{"followed", "🦅"}, "The eagle "},
		{[]string{"T"}, ""},
		{[]string{"eagle 🦅 flies", "followed.!", "<|im_end|>"}, answer},
	} {
		var plain reply
		for _, depth := range []int{0, 1, 3, 64} {
			got := succeed(t, reciting(t, tokenizer, text, depth).GenerateTokens(t.Context(), prompt, engine.Request{Stop: c.stops}))
			require.Equal(t, c.want, got.text, "stops %q, depth %d", c.stops, depth)
			require.Equal(t, speculative.FinishStop, got.summary.FinishReason)
			require.Equal(t, c.want != answer, slices.Contains(c.stops, got.summary.StopString))
			require.True(t, strings.HasPrefix(answer, got.text+got.summary.StopString))
			if depth == 0 {
				plain = got
				require.Len(t, got.tokens, got.deltas)
			}
			require.Equal(t, plain.tokens, got.tokens)
		}
	}
}

// As in vLLM, a stop string counts if a token after the first MinTokens completes it.
func TestNothingEndsTheOutputBeforeMinTokens(t *testing.T) {
	const stop = "e eagl"
	tokenizer := loadTokenizer(t, "smollm2")
	text := encode(t, tokenizer, "<|im_start|>"+answer+"<|im_end|>")
	said, ends := text[1:len(text)-1], map[string]bool{}
	for _, depth := range []int{0, 5} {
		e := reciting(t, tokenizer, text, depth)
		for least := range len(said) + 1 {
			want, wantStop := answer, ""
			for _, at := range []int{strings.LastIndex(answer, stop), strings.Index(answer, stop)} {
				if !strings.HasPrefix(tokenizer.Decode(said[:least]), answer[:at]+stop) {
					want, wantStop = answer[:at], stop
				}
			}
			got := succeed(t, e.GenerateTokens(t.Context(), text[:1], engine.Request{MinTokens: least, Stop: []string{stop}}))
			require.Equal(t, []string{want, wantStop}, []string{got.text, got.summary.StopString}, "%d at least", least)
			ends[want] = true
		}
		got := succeed(t, e.GenerateTokens(t.Context(), text[:1], engine.Request{MinTokens: len(said) + 1, MaxTokens: len(said) + 1}))
		require.NotContains(t, got.tokens, text[len(text)-1])
	}
	require.Len(t, ends, 3)
}

func TestReasoningTokensAreCounted(t *testing.T) {
	const call = `<tool_call>{"name": "f"}</tool_call>`
	tokenizer := loadTokenizer(t, "hermes")
	template, err := chat.LoadTemplate(filepath.Join(tokenizers, "hermes"), tokenizer)
	require.NoError(t, err)
	opts := chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}}}
	prompt, err := template.Encode(hello, opts)
	require.NoError(t, err)
	for _, c := range [][2]string{
		{"", "Yes <think>."}, {"\n<think>\nSo 🦅\n</think>", "\n\nYes."}, {"<think></think>", "Yes."},
		{"<think>So\n", ""}, {"<think>So " + call + "?</think>", call}, {"<think>So", call},
	} {
		thought, rest := encode(t, tokenizer, c[0]), encode(t, tokenizer, c[1]+"<|im_end|>")
		e := reciting(t, tokenizer, slices.Concat(prompt, thought, rest), 2, func(c *engine.Config) { c.Template = template })
		for delta, err := range e.Chat(t.Context(), hello, engine.Request{Template: opts}) {
			require.NoError(t, err)
			if delta.Text != "" || len(delta.ToolCalls) > 0 {
				require.Equal(t, len(thought), delta.ReasoningTokens, "%q", c)
			}
			if delta.Summary != nil {
				require.Equal(t, len(thought), delta.Summary.ReasoningTokens, "%q", c)
			}
		}
	}
}

func TestABarePromptHasNoBeginToken(t *testing.T) {
	tokenizer := loadTokenizer(t, "llama3")
	bare, err := reciting(t, tokenizer, nil, 0).TextPrompt(t.Context(), "the cat", chat.EncodeOptions{Bare: true})
	require.NoError(t, err)
	require.Equal(t, encode(t, tokenizer, "the cat")[1:], bare.Tokens())
}

func TestEveryLimitGivesValidText(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	text := encode(t, tokenizer, "<|im_start|>"+answer)
	e, cutCharacters := reciting(t, tokenizer, text, 4), 0
	for limit := 1; limit < len(text); limit++ {
		got := succeed(t, e.Generate(t.Context(), "<|im_start|>", engine.Request{MaxTokens: limit, Stop: []string{"eagles"}}))
		require.Equal(t, text[1:1+limit], got.tokens)
		require.Equal(t, speculative.FinishLength, got.summary.FinishReason)
		whole, cut := strings.CutSuffix(got.text, "\ufffd")
		require.True(t, strings.HasPrefix(answer, whole), "%q", got.text)
		require.Equal(t, tokenizer.Decode(got.tokens), got.text)
		if cut {
			cutCharacters++
		}
	}
	require.Positive(t, cutCharacters)
}

func TestAStopStringInTextHeldUntilTheLimitIsAStop(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	text := encode(t, tokenizer, "<|im_start|>The🦅")
	allButTheLastByte := engine.Request{MaxTokens: len(text) - 2, Stop: []string{"e\ufffd"}}
	got := succeed(t, reciting(t, tokenizer, text, 0).GenerateTokens(t.Context(), text[:1], allButTheLastByte))
	require.Equal(t, "Th", got.text)
	require.Equal(t, speculative.FinishStop, got.summary.FinishReason)
}

func TestOnlyTheModelsOwnEndConfirmsACallInReasoning(t *testing.T) {
	const draft = `So <tool_call>{"name": "f"}</tool_call> or not.`
	tokenizer := loadTokenizer(t, "hermes")
	template, err := chat.LoadTemplate(filepath.Join(tokenizers, "hermes"), tokenizer)
	require.NoError(t, err)
	messages, tools := []chat.Message{{Role: "user", Content: "a"}}, chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}}}
	prompt, err := template.Encode(messages, tools)
	require.NoError(t, err)
	said := encode(t, tokenizer, "<think>"+draft+"<|im_end|>")
	e := reciting(t, tokenizer, slices.Concat(prompt, said), 3, func(c *engine.Config) { c.Template = template })

	type outcome struct {
		reasoning, text, called string
		reason                  speculative.FinishReason
	}
	for _, c := range []struct {
		request engine.Request
		want    outcome
	}{
		{engine.Request{}, outcome{"So ", "or not.", "f", speculative.FinishStop}},
		{engine.Request{Stop: []string{"not"}}, outcome{"So ", "or ", "f", speculative.FinishStop}},
		{engine.Request{MaxTokens: len(said) - 1}, outcome{draft, "", "", speculative.FinishLength}},
		{engine.Request{MaxTokens: len(said) - 1, Stop: []string{"not"}}, outcome{draft, "", "", speculative.FinishLength}},
	} {
		var got outcome
		c.request.Template = tools
		for delta, err := range e.Chat(t.Context(), messages, c.request) {
			require.NoError(t, err)
			got.reasoning, got.text = got.reasoning+delta.Reasoning, got.text+delta.Text
			for _, call := range delta.ToolCalls {
				got.called += call.Name
			}
			if delta.Summary != nil {
				got.reason = delta.Summary.FinishReason
			}
		}
		require.Equal(t, c.want, got)
	}
}

func TestTextHeldForAStopStringComesBeforeTheNextCall(t *testing.T) {
	tokenizer := loadTokenizer(t, "hermes")
	template, err := chat.LoadTemplate(filepath.Join(tokenizers, "hermes"), tokenizer)
	require.NoError(t, err)
	messages, tools := []chat.Message{{Role: "user", Content: "a"}}, chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}}}
	prompt, err := template.Encode(messages, tools)
	require.NoError(t, err)
	said := encode(t, tokenizer, `Look:<tool_call>{"name": "f", "arguments": {}}</tool_call><|im_end|>`)
	for _, depth := range []int{0, 3, 64} {
		e := reciting(t, tokenizer, slices.Concat(prompt, said), depth, func(c *engine.Config) { c.Template = template })
		var got string
		for delta, err := range e.Chat(t.Context(), messages, engine.Request{Template: tools, Stop: []string{":)"}}) {
			require.NoError(t, err)
			got += delta.Text
			for _, call := range delta.ToolCalls {
				got += call.Name + call.Arguments
			}
		}
		require.Equal(t, "Look:f{}", got, "depth %d", depth)
	}
}

func TestIgnoreEndGoesOn(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	text := encode(t, tokenizer, "<|im_start|>one<|im_end|>two")
	got := succeed(t, reciting(t, tokenizer, text, 0).GenerateTokens(t.Context(), text[:1], engine.Request{IgnoreEnd: true, MaxTokens: len(text) - 1}))
	require.Equal(t, "onetwo", got.text)
}

func TestARawPromptKeepsTheSpaceAfterIt(t *testing.T) {
	tokenizer := loadTokenizer(t, "llama2")
	text, prompt := encode(t, tokenizer, "the cat sat"), encode(t, tokenizer, "the")
	got := succeed(t, reciting(t, tokenizer, text, 0).Generate(t.Context(), "the", engine.Request{MaxTokens: len(text) - len(prompt)}))
	require.Equal(t, " cat sat", got.text)
}

func TestMarkersAreTextOnlyInMessages(t *testing.T) {
	e := open(t, addTokenizer(t, fixture.Copy(t, "llama"), "unknowns"), engine.Options{})
	const marker, markerID = "</s>", 2
	markers := func(r reply) int {
		return len(slices.DeleteFunc(r.summary.Prompt, func(id int) bool { return id != markerID }))
	}
	chatting := func(content string) reply {
		return succeed(t, e.Chat(t.Context(), []chat.Message{{Role: "user", Content: content}}, engine.Request{MaxTokens: 1}))
	}
	require.Equal(t, markers(chatting("the")), markers(chatting("the"+marker)))
	raw := func(prompt string) reply {
		return succeed(t, e.Generate(t.Context(), prompt, engine.Request{MaxTokens: 1}))
	}
	require.Equal(t, markers(raw("the"))+1, markers(raw("the"+marker)))
}

func TestBadRequestsAreRefused(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	e, ctx := reciting(t, tokenizer, []int{5, 6}, 0), t.Context()
	for _, stops := range [][]string{{""}, {"\xff"}, {strings.Repeat("x", 1025)}, slices.Repeat([]string{"x"}, 65)} {
		require.ErrorContains(t, failure(t, e.Generate(ctx, "a", engine.Request{Stop: stops})), "stop string")
	}
	require.ErrorContains(t, failure(t, e.Generate(ctx, "", engine.Request{})), "prompt is empty")
	require.ErrorContains(t, failure(t, e.Generate(ctx, "\xff", engine.Request{})), "UTF-8")
	require.ErrorContains(t, failure(t, e.GenerateTokens(ctx, []int{-1, 9999}, engine.Request{})), "outside the vocabulary")
	require.ErrorContains(t, failure(t, e.Generate(ctx, "a", engine.Request{Sampling: &speculative.Sampling{Temperature: -1}})), "temperature")
	require.ErrorIs(t, failure(t, e.Chat(ctx, nil, engine.Request{})), chat.ErrNoTemplate)
	require.ErrorIs(t, failure(t, e.GenerateTokens(ctx, make([]int, 256), engine.Request{})), speculative.ErrContextLength)

	// Few tokens may take many bytes.
	llama := reciting(t, loadTokenizer(t, "llama3"), []int{5, 6}, 0)
	const marker = "<|start_header_id|>"
	require.ErrorContains(t, failure(t, llama.Generate(ctx, strings.Repeat(marker, 256), engine.Request{})), "leaves no room")
	require.ErrorContains(t, failure(t, llama.Generate(ctx, strings.Repeat(marker, 513), engine.Request{})), "more than 512 tokens")

	huge := strings.Repeat("x", 1<<20)
	require.ErrorContains(t, failure(t, e.Generate(ctx, huge, engine.Request{})), "more than 512 tokens")

	bare := open(t, fixture.Path("llama"), engine.Options{})
	require.ErrorIs(t, failure(t, bare.Generate(ctx, "a", engine.Request{})), engine.ErrNoTokenizer)
	require.ErrorIs(t, failure(t, bare.GenerateTokens(ctx, []int{1}, engine.Request{Stop: []string{"a"}})), engine.ErrNoTokenizer)
}
