package template_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestToolPromptsMatchJinja(t *testing.T) {
	want := chattest.ReadToolsExpected(t)
	t.Run("kimi", func(t *testing.T) {
		chattest.CheckToolPrompts(t, chattest.KimiWithTools(t), want.Conversations, want.Kimi)
	})
	t.Run("hermes", func(t *testing.T) {
		chattest.CheckToolPrompts(t, chattest.Fixture("hermes"), want.Conversations, want.Hermes)
	})
}

func TestPublishedKimiToolPromptsMatchJinja(t *testing.T) {
	dir, want := chattest.PublishedKimi(t), chattest.ReadToolsExpected(t)
	require.Len(t, want.Published, 4)
	for name, prompts := range want.Published {
		chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, name))
		t.Run(name, func(t *testing.T) { chattest.CheckToolPrompts(t, dir, want.Conversations, prompts) })
	}
}

func TestKimiSeesOnlyItsOwnFormOfID(t *testing.T) {
	const f0, f1, f2 = "functions.f:0", "functions.f:1", "functions.f:2"
	dir := chattest.KimiWithTools(t)
	template := chattest.LoadTemplate(t, dir)
	twoRounds := func(a, b, c string) []chat.Message {
		return append(chattest.Exchange([]string{a, b}, a, b), chattest.Exchange([]string{c}, c)...)
	}
	for name, c := range map[string]struct{ given, seen []chat.Message }{
		"foreign":            {twoRounds("call_a", "call_b", "call_c"), twoRounds(f0, f1, f2)},
		"none":               {twoRounds("", "", ""), twoRounds(f0, f1, f2)},
		"reused in a turn":   {twoRounds("a", "b", "a"), twoRounds(f0, f1, f2)},
		"another function's": {twoRounds("functions.g:0", f1, "functions.f:x"), twoRounds(f0, f1, f2)},
		"taken later":        {twoRounds("a", "b", f0), twoRounds(f1, f2, f0)},
		"results reordered":  {chattest.Exchange([]string{"a", "b"}, "b", "a"), chattest.Exchange([]string{f0, f1}, f1, f0)},
	} {
		before := fmt.Sprint(c.given)
		assert.Equal(t, chattest.EncodeChat(t, template, c.seen...), chattest.EncodeChat(t, template, c.given...), name)
		assert.Equal(t, before, fmt.Sprint(c.given), "%s: the caller's messages changed", name)
	}

	// K2's first template numbers the calls of each message itself, and results must follow it.
	chattest.Write(t, dir, "chat_template.jinja", strings.Replace(chattest.Read(t, dir, "chat_template.jinja"),
		"call.id", "'functions.' ~ call.function.name ~ ':' ~ loop.index0", 1))
	template = chattest.LoadTemplate(t, dir)
	assert.Equal(t, chattest.EncodeChat(t, template, twoRounds(f0, f1, f0)...), chattest.EncodeChat(t, template, twoRounds("a", "b", "c")...))
}

func TestArgumentsReachTheTemplateInAFormItPrints(t *testing.T) {
	const asIs, asJSON, byKey = "{{ a }}", "{{ a | tojson }}", "{% for k, v in a.items() %}{{ k }}={{ v }}{% endfor %}"
	dir := chattest.CopyFixture(t, "hermes")
	for _, c := range []struct{ printing, given, want string }{
		{asIs, `{"b":1.50}`, `{"b":1.50}`},
		{asIs, `{"b":`, `{"b":`},
		{asIs, " ", "{}"},
		{asJSON, `{"b":1.50,"a":2}`, `{"b": 1.5, "a": 2}`},
		{asJSON, `{"b":`, `"{\"b\":"`},
		{byKey, `{"b":1}`, "b=1"},
		{byKey, `[1]`, ""},
	} {
		chattest.Write(t, dir, "chat_template.jinja", "{% for m in messages %}{% for c in m.tool_calls %}"+
			"{{ c.function.name }}{% set a = c.function.arguments %}"+c.printing+"{% endfor %}{% endfor %}")
		m := chattest.LoadModel(t, dir)
		ids, err := m.Template.Encode([]chat.Message{{Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "f", Arguments: c.given}}}}, chat.TemplateOptions{})
		if c.want == "" {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		} else if assert.NoError(t, err, c) {
			assert.Equal(t, "f"+c.want, m.Tokenizer.Decode(ids))
		}
	}
}

func TestWhatATemplateWouldIgnoreIsUnsupported(t *testing.T) {
	const plain = "{{ messages[0].content }}"
	dir, question := chattest.CopyFixture(t, "hermes"), []chat.Message{chattest.User("a")}
	for want, c := range map[string]struct {
		source   string
		messages []chat.Message
		opts     chat.TemplateOptions
	}{
		"in an unknown format": {"{{ tools | tojson }}<tool_call>name(", question, chattest.WithTools},
		"template has none":    {plain, question, chat.TemplateOptions{Thinking: new(true)}},
		"always thinks":        {plain + "<think>\n", question, chat.TemplateOptions{Thinking: new(false)}},
	} {
		chattest.Write(t, dir, "chat_template.jinja", c.source)
		template := chattest.LoadTemplate(t, dir)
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
	template := chattest.LoadTemplate(t, chattest.KimiWithTools(t))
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
		_, err := template.Encode([]chat.Message{chattest.User("a")}, c.opts)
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
