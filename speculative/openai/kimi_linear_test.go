package openai_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// Kimi's markers, by distance from the first.
const (
	turnEnd, userTurn, assistantTurn, systemTurn, middle           = 2, 3, 4, 10, 17
	sectionBegin, sectionEnd, callBegin, argumentsBegin, callClose = 11, 12, 13, 14, 15
)

// A reciter follows its lines for as long as the text does, and then says token 0 for ever.
type reciter struct {
	lines, text []int
	width       int
}

func (r *reciter) Append(_ context.Context, tokens []int, outputs int) ([]float32, error) {
	r.text = append(r.text, tokens...)
	logits := make([]float32, outputs*r.width)
	for row := range outputs {
		if said := len(r.text) - outputs + row + 1; said < len(r.lines) && slices.Equal(r.text[:said], r.lines[:said]) {
			logits[row*r.width+r.lines[said]] = 30
		}
	}
	return logits, nil
}

func (r *reciter) Truncate(_ context.Context, length int) error {
	r.text = r.text[:length]
	return nil
}

func (*reciter) Close() error { return nil }

func readFile(t *testing.T, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func TestToolCallsWithoutMarkerNames(t *testing.T) {
	const template = `{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson(separators=(',', ':')) }}<|im_end|>{% endif %}
{% for m in messages %}{{ {'user': '<|im_user|>', 'assistant': '<|im_assistant|>'}.get(m.role, '<|im_system|>') }}{{ m.role }}<|im_middle|>
{%- if m.role == 'tool' %}## Return of {{ m.tool_call_id }}
{% endif %}{{ m.content }}{% for call in m.tool_calls %}<|tool_calls_section_begin|><|tool_call_begin|>{{ call.id -}}
<|tool_call_argument_begin|>{{ call.function.arguments }}<|tool_call_end|><|tool_calls_section_end|>{% endfor %}<|im_end|>
{%- endfor %}<|im_assistant|>assistant<|im_middle|>`
	var ranks []byte
	for value := range 256 {
		ranks = fmt.Appendf(ranks, "%s %d\n", base64.StdEncoding.EncodeToString([]byte{byte(value)}), value)
	}
	checkUnnamedMarkers(t, string(ranks), template)
}

func TestPublishedKimiLinearWithoutMarkerNames(t *testing.T) {
	data := os.Getenv("EAGLET_TEST_DATA")
	if data == "" {
		t.Skip("set EAGLET_TEST_DATA to a folder with Kimi's published files")
	}
	checkUnnamedMarkers(t, readFile(t, data, "tokenizer/tiktoken.model"),
		readFile(t, data, "chat-templates/moonshotai--Kimi-Linear-48B-A3B-Instruct.jinja"))
}

func checkUnnamedMarkers(t *testing.T, ranks, template string) {
	first := strings.Count(ranks, "\n")
	for name, decoder := range map[string]string{
		"no names":    "null",
		"only [EOS]":  fmt.Sprintf(`{"%d": {"content": "[EOS]", "special": true}}`, first+1),
		"placeholder": fmt.Sprintf(`{"%d": {"content": "<|reserved_token_%[1]d|>", "special": true}}`, first+callBegin),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for file, text := range map[string]string{
				"tiktoken.model": ranks, "chat_template.jinja": template,
				"tokenizer_config.json": `{"eos_token": "[EOS]", "added_tokens_decoder": ` + decoder + "}",
			} {
				require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
			}
			checkToolRound(t, dir, first)
		})
	}
}

// checkToolRound has a model that answers only prompts with the very ids that it was trained on.
func checkToolRound(t *testing.T, dir string, first int) {
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	template, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	var lines []int
	for _, part := range []any{
		systemTurn, "tool_declare", middle, `[{"type":"function","function":{"name":"weather","parameters":{"type":"object"}}}]`, turnEnd,
		userTurn, "user", middle, "Weather?", turnEnd,
		assistantTurn, "assistant", middle, "One moment.",
		sectionBegin, callBegin, "functions.weather:0", argumentsBegin, `{"city": "Oslo"}`, callClose, sectionEnd, turnEnd,
		systemTurn, "tool", middle, "## Return of functions.weather:0\nsnow", turnEnd,
		assistantTurn, "assistant", middle, "It snows.", turnEnd,
	} {
		switch part := part.(type) {
		case int:
			lines = append(lines, first+part)
		case string:
			ids, err := tokenizer.Encode(part)
			require.NoError(t, err)
			lines = append(lines, ids...)
		}
	}
	e, err := engine.New(speculative.SessionTarget{
		Vocabulary: tokenizer.Vocabulary(), MaxContext: len(lines) + 8,
		NewSession: func(context.Context) (speculative.Session, error) {
			return &reciter{lines: lines, width: tokenizer.Vocabulary()}, nil
		},
	}, engine.Config{Tokenizer: tokenizer, Template: template, Defaults: engine.Defaults{EndTokens: tokenizer.EndTokens()}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	h := openai.NewHandler(e, openai.Options{})

	require.JSONEq(t, `[{"index": 0, "finish_reason": "tool_calls", "logprobs": null, "message": {"role": "assistant", "refusal": null, "content": "One moment.", "tool_calls": [
		{"id": "functions.weather:0", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo\"}"}}]}}]`,
		choicesOf(t, post(h, chatPath, weather, tools).Body.Bytes()))
	bothWays(t, h, chatPath, weather, tools)

	c := bothWays(t, h, chatPath, tools, `"messages": [{"role": "user", "content": "Weather?"},
		{"role": "assistant", "content": "One moment.", "tool_calls": [
			{"id": "call_a", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo\"}"}}]},
		{"role": "tool", "tool_call_id": "call_a", "content": "snow"}]`).Choices[0]
	require.Equal(t, message{Role: "assistant", Content: "It snows."}, c.Message)
	require.Equal(t, "stop", c.FinishReason)
}
