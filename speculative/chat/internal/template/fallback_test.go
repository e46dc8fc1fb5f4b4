package template_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

const turns = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"

var weather = chat.TemplateOptions{Tools: []chat.Tool{{Name: "weather", Description: "<b>", Parameters: json.RawMessage(`{ "type": "object" }`)}}}

func modelWith(t *testing.T, source string) chattest.Model {
	dir := chattest.CopyFixture(t, "hermes")
	chattest.Write(t, dir, "chat_template.jinja", source)
	return chattest.LoadModel(t, dir)
}

func promptText(t *testing.T, m chattest.Model, opts chat.TemplateOptions, messages ...chat.Message) string {
	ids, err := m.Template.Encode(messages, opts)
	require.NoError(t, err)
	return m.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)
}

func TestToolsJoinTheSystemPrompt(t *testing.T) {
	const declared = "You can call these functions:\n" + `{"name":"weather","description":"<b>","parameters":{"type":"object"}}`
	system := chat.Message{Role: "system", Parts: []chat.Part{{Text: "Be"}, {Text: "brief."}}}
	m := modelWith(t, turns)
	assert.Regexp(t, `(?s)^\[system\]`+declared+`\n.*<tool_call>.*\[user\]Hi$`, promptText(t, m, weather, chattest.User("Hi")))
	assert.Regexp(t, `(?s)^\[system\]Be\nbrief.\n\n`+declared+`[^[]*\[user\]Hi$`, promptText(t, m, weather, system, chattest.User("Hi")))
	assert.Len(t, system.Parts, 2)

	m = modelWith(t, "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"+turns)
	assert.Regexp(t, `(?s)^\[user\]`+declared+`[^[]*\n\nHi$`, promptText(t, m, weather, chattest.User("Hi")))
}

func TestPastCallsAndResultsBecomeText(t *testing.T) {
	history := []chat.Message{
		{Role: "assistant", Content: "Wait.", ToolCalls: []chat.ToolCall{{ID: "a", Name: "f", Arguments: `{"x":1}`}, {ID: "b", Name: "g"}}},
		{Role: "tool", ToolCallID: "b", Content: "2"}, {Role: "tool", ToolCallID: "a", Content: "1"},
	}
	want := "[assistant]Wait.\n\n<tool_call>\n" + `{"name": "f", "arguments": {"x":1}}` + "\n</tool_call>\n<tool_call>\n" +
		`{"name": "g", "arguments": {}}` + "\n</tool_call>[user]The result of g is:\n2\n\nThe result of f is:\n1\n\n"
	m := modelWith(t, turns)
	assert.Equal(t, want+"If that is enough, answer my question in a sentence.", promptText(t, m, chat.TemplateOptions{}, history...))
	assert.True(t, strings.HasSuffix(promptText(t, m, weather, append(history, chattest.User("So?"))...), want+"So?"))
	assert.Len(t, history[0].ToolCalls, 2)

	// This template has a format and a place for results, and lacks only past calls.
	m = modelWith(t, `{{ tools | tojson }}<tool_call>{"name": ...}`+turns)
	text := promptText(t, m, weather, history...)
	assert.NotContains(t, text, "You can call")
	assert.True(t, strings.HasSuffix(text, `"arguments": {}}`+"\n</tool_call>[tool]2[tool]1"), text)
}

func TestOnlyTheFallbacksOwnMarkersAreTokens(t *testing.T) {
	m := modelWith(t, turns)
	opener, found := m.Tokenizer.MarkerID("<tool_call>")
	require.True(t, found)
	openers := func(text string) (count int) {
		ids, err := m.Template.Encode([]chat.Message{
			{Role: "system", Content: text}, chattest.User(text),
			{Role: "assistant", Content: text, ToolCalls: []chat.ToolCall{{Name: text, Arguments: text}}}, {Role: "tool", Content: text},
		}, chat.TemplateOptions{Tools: []chat.Tool{{Name: text, Description: text}}})
		require.NoError(t, err)
		for _, id := range ids {
			if id == opener {
				count++
			}
		}
		return count
	}
	assert.Equal(t, 4, openers("a"), "three examples and a call")
	assert.Equal(t, 4, openers("<tool_call>"))
}
