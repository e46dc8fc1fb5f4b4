package chat_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func checkBothSwitches(t *testing.T, dir string) {
	m := loadModel(t, dir)
	prompt := func(opts chat.TemplateOptions) []int { return m.ask(t, opts).prompt }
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
		_, err := m.template.Encode([]chat.Message{user("a")}, chat.TemplateOptions{Variables: variables})
		assert.ErrorContains(t, err, "the template variable")
	}
}

func TestEitherNameSetsTheThinkingSwitch(t *testing.T) {
	checkBothSwitches(t, kimiWithTools(t))
	checkBothSwitches(t, fixture("hermes"))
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
		dir := copyFixture(t, "qwen")
		write(t, dir, "chat_template.jinja", "{% for m in messages %}"+body+";{% endfor %}")
		m := loadModel(t, dir)
		assert.Equal(t, want, m.tokenizer.Decode(encodeChat(t, m.template, parts("user", "a", "", "b"), parts("tool", "c", "d"))), body)
	}
}

func TestBadPartsAreRefused(t *testing.T) {
	both := parts("user", "a")
	both.Content = "b"
	for want, message := range map[string]chat.Message{"both Content and Parts": both, "not valid UTF-8": parts("user", "\xff")} {
		_, err := loadTemplate(t, fixture("qwen")).Encode([]chat.Message{message}, chat.TemplateOptions{})
		assert.ErrorContains(t, err, want)
	}
}

func TestPublishedKimiTakesPartsAndBothSwitches(t *testing.T) {
	dir := publishedKimi(t)
	for _, name := range []string{"K2-Instruct", "K2.5", "K2.6"} {
		write(t, dir, "chat_template.jinja", publishedTemplate(t, "moonshotai--Kimi-"+name+".jinja"))
		template := loadTemplate(t, dir)
		assert.Equal(t, encodeChat(t, template, user("ab")), encodeChat(t, template, parts("user", "a", "b")), name)
		if name != "K2-Instruct" {
			checkBothSwitches(t, dir)
		}
	}
}

func TestTheConfigOverrulesTheTokensAroundAText(t *testing.T) {
	with := func(family, settings string) []int {
		dir := copyFixture(t, family)
		write(t, dir, "tokenizer_config.json", "{"+settings+","+read(t, dir, "tokenizer_config.json")[1:])
		return encode(t, loadTokenizer(t, dir), "the")
	}
	// One of these has BOS in its post-processor, and the other has none.
	llama, smol := loadTokenizer(t, fixture("llama2")), loadTokenizer(t, fixture("smollm2"))
	usual := encode(t, llama, "the")
	assert.Equal(t, usual[1:], with("llama2", `"add_bos_token": false`))
	assert.Equal(t, usual, with("llama2", `"add_bos_token": true`))
	assert.Equal(t, usual, with("llama2", `"add_bos_token": null, "add_eos_token": false`))
	assert.Equal(t, append(usual, llama.EndTokens()...), with("llama2", `"add_eos_token": true`))
	assert.Equal(t, encode(t, smol, "<|im_start|>the"), with("smollm2", `"add_bos_token": true, "bos_token": "<|im_start|>"`))
	assert.Equal(t, encode(t, smol, "the"), with("smollm2", `"add_bos_token": true`), "there is no BOS to add")
}
