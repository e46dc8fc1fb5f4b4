package template_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func checkBothSwitches(t *testing.T, dir string) {
	m := chattest.LoadModel(t, dir)
	prompt := func(opts chat.TemplateOptions) []int { return m.Ask(t, opts).Prompt }
	on, off := prompt(chat.TemplateOptions{Thinking: new(true)}), prompt(chat.TemplateOptions{Thinking: new(false)})
	require.NotEqual(t, on, off)
	for _, name := range []string{"thinking", "enable_thinking"} {
		for _, no := range []any{false, new(false), json.RawMessage("false")} {
			assert.Equal(t, off, prompt(chat.TemplateOptions{Variables: map[string]any{name: no}}), name)
		}
		assert.Equal(t, on, prompt(chat.TemplateOptions{Variables: map[string]any{name: true}}), name)
		assert.Equal(t, off, prompt(chat.TemplateOptions{Thinking: new(false), Variables: map[string]any{name: nil}}), name)
	}
	for _, variables := range []map[string]any{{"thinking": true, "enable_thinking": false}, {"thinking": "no", "enable_thinking": "no"}} {
		_, err := m.Template.Encode([]chat.Message{chattest.User("a")}, chat.TemplateOptions{Variables: variables})
		assert.ErrorContains(t, err, "the template variable")
	}
}

func TestEitherNameSetsTheThinkingSwitch(t *testing.T) {
	checkBothSwitches(t, chattest.KimiWithTools(t))
	checkBothSwitches(t, chattest.Fixture("hermes"))
}

func parts(role string, texts ...string) chat.Message {
	m := chat.Message{Role: role}
	for _, text := range texts {
		m.Parts = append(m.Parts, chat.Part{Text: text})
	}
	return m
}

func TestPartsAreJoinedByTheTemplateOrWithLineBreaks(t *testing.T) {
	const loop = `{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.text }}{{ '' if loop.last else '+' }}{% endfor %}{% endif %}`
	for body, want := range map[string]string{
		"{{ m.content }}":      "a\nb;c\nd;",
		"{{ '' + m.content }}": "a\nb;c\nd;",
		"{{ m.content if m.content is string else m.content[0].text }}": "a\nb;c\nd;",
		loop: "a++b;c+d;",
		"{% if m.role == 'tool' %}{{ m.content }}{% else %}" + loop + "{% endif %}": "a++b;c\nd;",
	} {
		dir := chattest.CopyFixture(t, "qwen")
		chattest.Write(t, dir, "chat_template.jinja", "{% for m in messages %}"+body+";{% endfor %}")
		m := chattest.LoadModel(t, dir)
		assert.Equal(t, want, m.Tokenizer.Decode(chattest.EncodeChat(t, m.Template, parts("user", "a", "", "b"), parts("tool", "c", "d"))), body)
	}
}

func TestBadPartsAreRefused(t *testing.T) {
	both := parts("user", "a")
	both.Content = "b"
	for want, message := range map[string]chat.Message{"both Content and Parts": both, "not valid UTF-8": parts("user", "\xff")} {
		_, err := chattest.LoadTemplate(t, chattest.Fixture("qwen")).Encode([]chat.Message{message}, chat.TemplateOptions{})
		assert.ErrorContains(t, err, want)
	}
}

func TestPublishedKimiTakesPartsAndBothSwitches(t *testing.T) {
	dir := chattest.PublishedKimi(t)
	for _, name := range []string{"K2-Instruct", "K2.5", "K2.6"} {
		chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, "moonshotai--Kimi-"+name+".jinja"))
		template := chattest.LoadTemplate(t, dir)
		assert.Equal(t, chattest.EncodeChat(t, template, chattest.User("ab")), chattest.EncodeChat(t, template, parts("user", "a", "b")), name)
		if name != "K2-Instruct" {
			checkBothSwitches(t, dir)
		}
	}
}
