package openai_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// templated returns a handler whose template shows what it is given, and whose tokenizer adds BOS.
func templated(t *testing.T) (http.Handler, *chat.Tokenizer) {
	const source = `{% if thinking is defined %}thinking={{ thinking }} {% endif %}{% if reasoning_effort is defined %}effort={{ reasoning_effort }} {% endif %}` +
		`{% if preserve_thinking %}kept {% endif %}{% for m in messages %}({{ m.role }} {{ m.content }}){% endfor %}{% if add_generation_prompt %}(assistant{% endif %}`
	path := filepath.Join(t.TempDir(), "template.jinja")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o644))
	tokenizer, err := chat.LoadTokenizer("../chat/testdata/llama2")
	require.NoError(t, err)
	template, err := chat.LoadTemplateFile(path, tokenizer)
	require.NoError(t, err)
	e, err := engine.New(&spectest.Target{Vocabulary: tokenizer.Vocabulary()}, engine.Config{Tokenizer: tokenizer, Template: template})
	require.NoError(t, err)
	return openai.NewHandler(e, openai.Options{}), tokenizer
}

func TestFieldsReachThePromptOfAChatAndOfTokenize(t *testing.T) {
	const turn, begun = "(user Hello)(assistant", `"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"`
	h, tokenizer := templated(t)
	for fields, want := range map[string]string{
		`"reasoning_effort": null`:                          turn,
		`"reasoning_effort": "low"`:                         "thinking=True effort=low " + turn,
		`"reasoning": {"effort": "max", "summary": "auto"}`: "thinking=True effort=max " + turn,
		`"reasoning": {"enabled": false}`:                   "thinking=False " + turn,
		`"thinking": {"type": "enabled", "keep": "all", "effort": "low"}, "reasoning_effort": "max"`: "thinking=True effort=low kept " + turn,
		`"thinking": {"keep": "all"}`:                    "kept " + turn,
		`"thinking": {"type": "disabled", "keep": null}`: "thinking=False " + turn,
		`"add_generation_prompt": false`:                 "(user Hello)",
		begun + `}]`:                                     turn + " Hi)(assistant",
		begun + `}], "continue_final_message": true`:     turn + " Hi",
		begun + `}], "continue_final_message": true, "add_generation_prompt": false`: turn + " Hi",
		begun + `, "partial": true}]`: turn + " Hi",
	} {
		t.Run(fields, func(t *testing.T) {
			ids := succeed(t, h, "/tokenize", hello, fields).Tokens
			require.Equal(t, want, tokenizer.Decode(ids))
			require.Equal(t, len(ids), succeed(t, h, chatPath, hello, fields, `"max_tokens": 1`).Usage.Prompt)
		})
	}
}

func TestAddSpecialTokens(t *testing.T) {
	const add, bare = `"add_special_tokens": true`, `"add_special_tokens": false`
	h, tokenizer := templated(t)
	bos, err := tokenizer.Encode("")
	require.NoError(t, err)
	plain := succeed(t, h, "/tokenize", hello).Tokens
	require.Equal(t, append(bos, plain...), succeed(t, h, "/tokenize", hello, add).Tokens)
	require.Equal(t, len(plain)+1, succeed(t, h, chatPath, hello, add, `"max_tokens": 1`).Usage.Prompt)

	const echo = `"prompt": "the cat", "echo": true, "logprobs": 0, "max_tokens": 0`
	with, without := succeed(t, h, completionsPath, echo).Choices[0].Logprobs, succeed(t, h, completionsPath, echo, bare).Choices[0].Logprobs
	require.Equal(t, with.Tokens[1:], without.Tokens)
	require.Equal(t, with.Offsets[1:], without.Offsets)
}

func TestMinTokensOutlastsAnEndAndAStop(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for path, fields := range map[string]string{chatPath: hello, completionsPath: `"prompt": "1 2", "stop": "3"`} {
		require.Less(t, succeed(t, h, path, fields, `"max_tokens": 30`).Usage.Completion, 30)
		require.Equal(t, 30, succeed(t, h, path, fields, `"max_tokens": 30, "min_tokens": 30`).Usage.Completion)
	}
}

func TestReasoningThatIsLeftOutStillCounts(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for _, field := range []string{`"include_reasoning": false`, `"reasoning": {"exclude": true}`} {
		r := bothWays(t, h, chatPath, hello, field, `"n": 2`)
		require.Equal(t, message{Role: "assistant", Content: "Hi, 世界!"}, r.Choices[1].Message)
		require.Equal(t, 2*(len("A greeting.")+1), r.Usage.CompletionDetails["reasoning_tokens"])
	}
	require.Len(t, bothWays(t, h, chatPath, weather, tools, `"include_reasoning": false`).Choices[0].Message.ToolCalls, 2)
}

func TestAPredictionSavesPassesAndChangesNothing(t *testing.T) {
	const text = "The quick brown fox jumps over the lazy dog, and then runs off into the woods."
	m, passes := scripted.New(t), 0
	m.Reply(t, "Copy", "</think>"+text)
	m.BeforePass = func(context.Context) { passes++ }
	silent := speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })
	e, err := engine.New(m.Target(), engine.Config{Tokenizer: m.Tokenizer, Template: m.Template, Decoder: speculative.Options{Draft: silent, DraftTokens: 8}})
	require.NoError(t, err)
	h := openai.NewHandler(e, openai.Options{})
	count := func(prediction string) int {
		passes = 0
		r := succeed(t, h, chatPath, `"messages": [{"role": "user", "content": "Copy"}], "prediction": `+prediction)
		require.Equal(t, text, r.Choices[0].Message.Content)
		return passes
	}
	plain := count("null")
	for _, prediction := range []string{
		fmt.Sprintf(`{"type": "content", "content": %q}`, text), fmt.Sprintf("%q", text),
		fmt.Sprintf(`{"type": "content", "content": [{"type": "text", "text": %q}, {"type": "text", "text": %q}]}`, text[:12], text[12:]),
	} {
		require.Less(t, count(prediction), plain/2, prediction)
	}
}

func TestRequiredKeysAreThereEvenIfNull(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	require.Contains(t, post(h, chatPath, hello, `"logprobs": true`).Body.String(), `}],"refusal":null},"finish_reason"`)
	for path, prompt := range map[string]string{chatPath: hello, completionsPath: `"prompt": "1 2"`} {
		stream := post(h, path, prompt, `"stream": true, "stream_options": {"include_usage": true}`).Body.String()
		require.Equal(t, strings.Count(stream, "data: {")-1, strings.Count(stream, `"usage":null}`))
		require.NotContains(t, post(h, path, prompt, `"stream": true`).Body.String(), "usage")
	}
}

func TestExtraKeysDoNotChangeThePrompt(t *testing.T) {
	const body = `"messages": [{"role": "user", "content": [{"type": "text", "text": "Weather?" X}] X},
		{"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}" X} X}] X},
		{"role": "tool", "tool_call_id": "a", "content": "sun" X}],
		"tools": [{"type": "function", "function": {"name": "weather" X} X}],
		"tool_choice": {"type": "function", "function": {"name": "weather" X} X} X`
	h := scriptedHandler(t, openai.Options{})
	extra := strings.ReplaceAll(body, "X", `, "provider_specific_fields": {"reasoning": "a"}, "Content": "b", "extra_content": [1], "cache_control": {}`)
	want := succeed(t, h, "/tokenize", strings.ReplaceAll(body, "X", "")).Tokens
	require.Equal(t, want, succeed(t, h, "/tokenize", extra).Tokens)
	require.Equal(t, len(want), succeed(t, h, chatPath, extra, `"max_tokens": 1`).Usage.Prompt)
}

func TestAnAnswerIsAcceptedBackWhereverItWasCut(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for limit, whole := 1, succeed(t, h, chatPath, weather, tools).Usage.Completion; limit <= whole; limit++ {
		var r struct {
			Choices []struct{ Message json.RawMessage }
		}
		require.NoError(t, json.Unmarshal(post(h, chatPath, weather, tools, fmt.Sprint(`"max_tokens": `, limit)).Body.Bytes(), &r))
		succeed(t, h, chatPath, tools, `"max_tokens": 1`, strings.TrimSuffix(weather, "]")+", "+string(r.Choices[0].Message)+`, {"role": "user", "content": "Go on."}]`)
	}
}

func TestOtherServersFieldsPassOnlyWhenTheyAskNothing(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for name, values := range map[string][2]string{
		"web_search_options": {"null", "{}"}, "audio": {"null", "{}"}, "verbosity": {`"medium"`, `"low"`}, "max_output_tokens": {"null", "5"},
		"stop_token_ids": {"[]", "[1]"}, "truncate_prompt_tokens": {"null", "5"}, "guided_json": {"null", "{}"}, "thinking_token_budget": {"-1", "0"},
		"ebnf": {"null", `"a"`}, "stop_regex": {"[ ]", `"a"`}, "separate_reasoning": {"true", "false"}, "custom_params": {`{"a": null}`, `{"a": 1}`},
		"grammar": {`""`, `"a"`}, "repeat_penalty": {"1.0", "1.1"}, "top_n_sigma": {"0", "1"}, "reasoning_format": {`"deepseek"`, `"none"`},
	} {
		succeed(t, h, chatPath, hello, fmt.Sprintf("%q: %s", name, values[0]))
		f := refused(t, post(h, chatPath, hello, fmt.Sprintf("%q: %s", name, values[1])), http.StatusBadRequest)
		require.Equal(t, []string{name, "unsupported_parameter"}, []string{f.Param, f.Code})
	}
}
