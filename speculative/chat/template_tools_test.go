package chat_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

// toolsExpected is what internal/testkit/oracle/chat_tool_fixtures.py records of jinja2.
type toolsExpected struct {
	Conversations []toolConversation
	Kimi, Hermes  []toolPrompt
	Published     map[string][]toolPrompt // by the template's file
}

type toolConversation struct {
	Name     string
	Messages []struct {
		Role, Content, Name string
		Reasoning           string `json:"reasoning_content"`
		ToolCallID          string `json:"tool_call_id"`
		ToolCalls           []struct {
			ID       string
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	Tools     []chat.Tool
	Variables map[string]any
}

type toolPrompt struct {
	Conversation string
	Thinking     *bool
	Text, IDs    string // digests
}

func (c toolConversation) messages() (messages []chat.Message) {
	for _, m := range c.Messages {
		message := chat.Message{Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		messages = append(messages, message)
	}
	return messages
}

func readToolsExpected(t *testing.T) (want toolsExpected) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(read(t, fixture("tools"), "expected.json")), &want))
	return want
}

func checkToolPrompts(t *testing.T, dir string, conversations []toolConversation, prompts []toolPrompt) {
	m := loadModel(t, dir)
	byName := map[string]toolConversation{}
	for _, c := range conversations {
		byName[c.Name] = c
	}
	require.NotEmpty(t, prompts)
	for i, want := range prompts {
		c := byName[want.Conversation]
		ids, err := m.template.Encode(c.messages(), chat.TemplateOptions{Tools: c.Tools, Thinking: want.Thinking, Variables: c.Variables})
		require.NoError(t, err, c.Name)
		text := m.tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)
		assert.Equal(t, want.Text, fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))), "prompt %d, %s:\n%s", i, c.Name, text)
		assert.Equal(t, want.IDs, digest(ids), "prompt %d, %s", i, c.Name)
	}
}

func TestToolPromptsMatchJinja(t *testing.T) {
	want := readToolsExpected(t)
	t.Run("kimi", func(t *testing.T) { checkToolPrompts(t, kimiWithTools(t), want.Conversations, want.Kimi) })
	t.Run("hermes", func(t *testing.T) { checkToolPrompts(t, fixture("hermes"), want.Conversations, want.Hermes) })
}

func TestPublishedKimiToolPromptsMatchJinja(t *testing.T) {
	dir, want := publishedKimi(t), readToolsExpected(t)
	require.Len(t, want.Published, 4)
	for name, prompts := range want.Published {
		write(t, dir, "chat_template.jinja", publishedTemplate(t, name))
		t.Run(name, func(t *testing.T) { checkToolPrompts(t, dir, want.Conversations, prompts) })
	}
}

func TestPublishedKimiCallsToolsWithoutTheirNames(t *testing.T) {
	dir, want := publishedKimi(t), readToolsExpected(t)
	write(t, dir, "tokenizer_config.json", `{"added_tokens_decoder": {"163585": {"content": "[EOS]", "special": true}}}`)
	for name, opening := range map[string][]int{
		"moonshotai--Kimi-Linear-48B-A3B-Instruct.jinja": nil,
		"moonshotai--Kimi-K2.5.jinja":                    {163607},
	} {
		write(t, dir, "chat_template.jinja", publishedTemplate(t, name))
		checkToolPrompts(t, dir, want.Conversations, want.Published[name])

		m := loadModel(t, dir)
		ids := append(append(opening, 163595, 163597), encode(t, m.tokenizer, "functions.f:0")...)
		ids = append(append(append(ids, 163598), encode(t, m.tokenizer, `{"a": 1}`)...), 163599, 163596)
		assert.Equal(t, answer{Calls: []chat.ToolCall{{ID: "functions.f:0", Name: "f", Arguments: `{"a": 1}`}}},
			m.ask(t, withTools).parse(t, ids), name)
	}
}

// exchange returns a call of f with each id, and then a result for each answered id.
func exchange(ids []string, answered ...string) []chat.Message {
	messages := []chat.Message{{Role: "assistant"}}
	for _, id := range ids {
		messages[0].ToolCalls = append(messages[0].ToolCalls, chat.ToolCall{ID: id, Name: "f"})
	}
	for _, id := range answered {
		messages = append(messages, chat.Message{Role: "tool", ToolCallID: id})
	}
	return messages
}

func TestKimiSeesOnlyItsOwnFormOfID(t *testing.T) {
	const f0, f1, f2 = "functions.f:0", "functions.f:1", "functions.f:2"
	dir := kimiWithTools(t)
	template := loadTemplate(t, dir)
	twoRounds := func(a, b, c string) []chat.Message {
		return append(exchange([]string{a, b}, a, b), exchange([]string{c}, c)...)
	}
	for name, c := range map[string]struct{ given, seen []chat.Message }{
		"foreign":            {twoRounds("call_a", "call_b", "call_c"), twoRounds(f0, f1, f2)},
		"none":               {twoRounds("", "", ""), twoRounds(f0, f1, f2)},
		"reused in a turn":   {twoRounds("a", "b", "a"), twoRounds(f0, f1, f2)},
		"another function's": {twoRounds("functions.g:0", f1, "functions.f:x"), twoRounds(f0, f1, f2)},
		"taken later":        {twoRounds("a", "b", f0), twoRounds(f1, f2, f0)},
		"results reordered":  {exchange([]string{"a", "b"}, "b", "a"), exchange([]string{f0, f1}, f1, f0)},
	} {
		before := fmt.Sprint(c.given)
		assert.Equal(t, encodeChat(t, template, c.seen...), encodeChat(t, template, c.given...), name)
		assert.Equal(t, before, fmt.Sprint(c.given), "%s: the caller's messages changed", name)
	}

	// K2's first template numbers the calls of each message itself, and results must follow it.
	write(t, dir, "chat_template.jinja", strings.Replace(read(t, dir, "chat_template.jinja"),
		"call.id", "'functions.' ~ call.function.name ~ ':' ~ loop.index0", 1))
	template = loadTemplate(t, dir)
	assert.Equal(t, encodeChat(t, template, twoRounds(f0, f1, f0)...), encodeChat(t, template, twoRounds("a", "b", "c")...))
}

func TestArgumentsReachTheTemplateInAFormItPrints(t *testing.T) {
	const asIs, asJSON, byKey = "{{ a }}", "{{ a | tojson }}", "{% for k, v in a.items() %}{{ k }}={{ v }}{% endfor %}"
	dir := copyFixture(t, "hermes")
	for _, c := range []struct{ printing, given, want string }{
		{asIs, `{"b":1.50}`, `{"b":1.50}`},
		{asIs, `{"b":`, `{"b":`},
		{asIs, " ", "{}"},
		{asJSON, `{"b":1.50,"a":2}`, `{"b": 1.5, "a": 2}`},
		{asJSON, `{"b":`, `"{\"b\":"`},
		{byKey, `{"b":1}`, "b=1"},
		{byKey, `[1]`, ""},
	} {
		write(t, dir, "chat_template.jinja", "{% for m in messages %}{% for c in m.tool_calls %}"+
			"{{ c.function.name }}{% set a = c.function.arguments %}"+c.printing+"{% endfor %}{% endfor %}")
		m := loadModel(t, dir)
		ids, err := m.template.Encode([]chat.Message{{Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "f", Arguments: c.given}}}}, chat.TemplateOptions{})
		if c.want == "" {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		} else if assert.NoError(t, err, c) {
			assert.Equal(t, "f"+c.want, m.tokenizer.Decode(ids))
		}
	}
}

func TestWhatATemplateWouldIgnoreIsUnsupported(t *testing.T) {
	const plain = "{{ messages[0].content }}"
	dir, question := copyFixture(t, "hermes"), []chat.Message{user("a")}
	for want, c := range map[string]struct {
		source   string
		messages []chat.Message
		opts     chat.TemplateOptions
	}{
		"never prints them":             {plain, question, withTools},
		"neither Kimi's nor the Hermes": {"{{ tools | tojson }}<tool_call><function=", question, withTools},
		"tool calls of message 0":       {plain, exchange([]string{"a"}), chat.TemplateOptions{}},
		"tool result in message 1":      {plain, exchange(nil, "a"), chat.TemplateOptions{}},
		"template that has none":        {plain, question, chat.TemplateOptions{Thinking: new(true)}},
		"always thinks":                 {plain + "<think>\n", question, chat.TemplateOptions{Thinking: new(false)}},
	} {
		write(t, dir, "chat_template.jinja", c.source)
		template := loadTemplate(t, dir)
		_, err := template.Encode(c.messages, c.opts)
		assert.ErrorIs(t, err, errors.ErrUnsupported, want)
		assert.ErrorContains(t, err, want)
		if c.opts.Thinking != nil {
			_, err = template.Encode(c.messages, chat.TemplateOptions{Thinking: new(!*c.opts.Thinking)})
			assert.NoError(t, err, "what the template does anyway")
		}
	}
}

func TestBadToolsAndCallsAreNamed(t *testing.T) {
	template := loadTemplate(t, kimiWithTools(t))
	schema := func(text string) []chat.Tool { return []chat.Tool{{Name: "f", Parameters: json.RawMessage(text)}} }
	for _, c := range []struct {
		want string
		opts chat.TemplateOptions
	}{
		{"tool 1 has no name", chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}, {}}}},
		{"description of tool 0 is not valid UTF-8", chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Description: "\xff"}}}},
		{"parameters of tool 0 are not a JSON object", chat.TemplateOptions{Tools: schema("[]")}},
		{"parameters of tool 0 are not a JSON object", chat.TemplateOptions{Tools: schema(`{"a":`)}},
		{"nested too deeply", chat.TemplateOptions{Tools: schema(`{"properties":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + "}")}},
		{`"tools" is reserved`, chat.TemplateOptions{Variables: map[string]any{"tools": []int{1}}}},
		{`"tools_ts_str" is reserved`, chat.TemplateOptions{Tools: schema(`{"properties": 1}`), Variables: map[string]any{"tools_ts_str": "a"}}},
		{`thinking is true, but the template variable "thinking"`, chat.TemplateOptions{Thinking: new(true), Variables: map[string]any{"thinking": []int{}}}},
	} {
		_, err := template.Encode([]chat.Message{user("a")}, c.opts)
		assert.ErrorContains(t, err, c.want)
	}
	for want, message := range map[string]chat.Message{
		"its role is not assistant":       {Role: "user", ToolCalls: []chat.ToolCall{{Name: "f"}}},
		"call 0 of message 0 has no name": {Role: "assistant", ToolCalls: []chat.ToolCall{{}}},
		"argument text of call 0":         {Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "f", Arguments: "\xff"}}},
	} {
		_, err := template.Encode([]chat.Message{message}, chat.TemplateOptions{})
		assert.ErrorContains(t, err, want)
	}
}
