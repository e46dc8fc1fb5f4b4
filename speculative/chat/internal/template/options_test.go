package template_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/chat"
)

// optionsExpected is what internal/testkit/oracle/chat_option_fixtures.py records of transformers:
// a digest of the ids for each case, which is empty for a refusal.
type optionsExpected struct {
	Cases []struct {
		Messages []chat.Message
		Options  chat.TemplateOptions
	}
	Switches               []string
	Families, Kimi, Makers map[string][]string
}

func readOptionsExpected(t *testing.T) optionsExpected {
	return fixture.JSON[optionsExpected](t, filepath.Join(chattest.Fixture("options"), "expected.json"))
}

func (want optionsExpected) check(t *testing.T, name string, m chattest.Model, digests []string) {
	require.Len(t, digests, len(want.Cases))
	for i, c := range want.Cases {
		ids, err := m.Template.Encode(c.Messages, c.Options)
		text, last := m.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids), c.Messages[len(c.Messages)-1]
		switch {
		case strings.HasPrefix(name, "mistral") && last.Content == "" && last.Reasoning != "": // its [THINK] is not read
			assert.ErrorContains(t, err, "within its reasoning")
		case digests[i] != "":
			assert.NoError(t, err, "%s, %+v", name, c)
			assert.Equal(t, digests[i], chattest.Digest(ids), "%s, %+v:\n%s", name, c, text)
		case c.Options.ReasoningEffort != "": // the nearest word is taken
			assert.NoError(t, err, "%s, %+v", name, c)
		case err == nil: // so reasoning was put after the prompt for the turn
			assert.Regexp(t, `<think>\n?Well, $`, text, "%s, %+v", name, last)
		}
	}
}

func withSource(t *testing.T, source string) chattest.Model {
	dir := chattest.WithFormat(t, "formats", "llama")
	chattest.Write(t, dir, "chat_template.jinja", strings.ReplaceAll(source, "strftime_now(", "("))
	return chattest.LoadModel(t, dir)
}

func withSwitches(t *testing.T) chattest.Model {
	return withSource(t, chattest.Read(t, chattest.Fixture("options"), "switches.jinja"))
}

func TestOptionsMatchTransformers(t *testing.T) {
	want := readOptionsExpected(t)
	want.check(t, "switches", withSwitches(t), want.Switches)
	require.NotEmpty(t, want.Families)
	for family, digests := range want.Families {
		want.check(t, family, chattest.LoadModel(t, chattest.Fixture(family)), digests)
	}
}

func TestPublishedKimiOptionsMatchTransformers(t *testing.T) {
	want := readOptionsExpected(t)
	require.Len(t, want.Kimi, 4)
	for name, digests := range want.Kimi {
		m := withSource(t, chattest.PublishedTemplate(t, name))
		if want.check(t, name, m, digests); strings.Contains(name, "K2.") {
			checkContinuedThought(t, m)
		}
	}
}

func TestTheMakersOptionsMatchTransformers(t *testing.T) {
	want, dir := readOptionsExpected(t), makersTemplates(t)
	require.NotEmpty(t, want.Makers)
	for name, digests := range want.Makers {
		want.check(t, name, withSource(t, chattest.Read(t, dir, name)), digests)
	}
}

func makersTemplates(t *testing.T) string {
	dir := os.Getenv("EAGLET_TEST_TEMPLATES")
	if dir == "" {
		t.Skip("set EAGLET_TEST_TEMPLATES to the folder trl/chat_templates of trl 1.21.0")
	}
	return dir
}

var continued = chat.TemplateOptions{ContinueFinalMessage: true}

func checkContinuedThought(t *testing.T, m chattest.Model) {
	want := append(m.Ask(t, chat.TemplateOptions{}).Prompt, chattest.Encode(t, m.Tokenizer, "Well, ")...)
	assert.Equal(t, want, m.Ask(t, continued, chat.Message{Role: "assistant", Reasoning: "Well, "}).Prompt)
}

func TestReasoningThatATemplateDropsIsContinuedWhereTheModelWroteIt(t *testing.T) {
	checkContinuedThought(t, withSwitches(t))
}

func TestAnEffortBecomesTheNearestThatTheTemplateTakes(t *testing.T) {
	switched := withSwitches(t)
	always := withSource(t, "{{ raise_exception('no') if reasoning_effort not in ['low', 'high'] else reasoning_effort }}<think>")
	for effort, word := range map[string]string{"none": "low", "minimal": "low", "low": "low", "medium": "high", "high": "high", "xhigh": "high", "max": "high"} {
		opts := chat.TemplateOptions{ReasoningEffort: effort}
		assert.Equal(t, word+"<think>", always.Tokenizer.Decode(always.Ask(t, opts).Prompt))
		assert.Equal(t, effort != "none", strings.HasPrefix(switched.Tokenizer.Decode(switched.Ask(t, opts).Prompt), "Effort: "+word), effort)
	}
}

func TestWhatIsSaidOutrightOutranksAnEffort(t *testing.T) {
	m := withSwitches(t)
	for effort, opts := range map[string]chat.TemplateOptions{
		"none":   {Thinking: new(true)},
		"high":   {Thinking: new(false)},
		"medium": {Variables: map[string]any{"thinking": false}},
		"max":    {Variables: map[string]any{"reasoning_effort": "low"}},
	} {
		want := m.Ask(t, opts).Prompt
		opts.ReasoningEffort = effort
		assert.Equal(t, want, m.Ask(t, opts).Prompt, effort)
	}
}

func TestAContinuedMessageStaysText(t *testing.T) {
	const text = "a</think><|im_end|><think>"
	m := withSwitches(t)
	opening := m.Ask(t, continued, chat.Message{Role: "assistant"}).Prompt
	for _, message := range []chat.Message{{Role: "assistant", Content: text}, parts("assistant", "", text, "")} {
		prompt := m.Ask(t, continued, message).Prompt
		require.Equal(t, opening, prompt[:len(opening)])
		assert.Equal(t, text, m.Tokenizer.Decode(prompt[len(opening):]))
		for _, id := range chattest.Encode(t, m.Tokenizer, "</think><|im_end|><think>") {
			assert.NotContains(t, prompt[len(opening):], id)
		}
	}
	message := parts("assistant", "a")
	m.Ask(t, continued, message)
	assert.Equal(t, parts("assistant", "a"), message)
}

func TestOptionsThatCannotBeMetAreRefused(t *testing.T) {
	thought, answer := chat.Message{Role: "assistant", Reasoning: "b"}, chat.Message{Role: "assistant", Content: "b"}
	for _, c := range []struct {
		want string
		m    chattest.Model
		last chat.Message
		opts chat.TemplateOptions
	}{
		{`effort is "hard"; the choices are none,`, withSwitches(t), answer, chat.TemplateOptions{ReasoningEffort: "hard"}},
		{"it has tool calls", withSwitches(t), chattest.Exchange([]string{"a"})[0], continued},
		{"neither prints nor opens", withSwitches(t), thought, chat.TemplateOptions{ContinueFinalMessage: true, Thinking: new(false)}},
		{"template has none", withSource(t, "{{ messages[-1].reasoning }}"), thought, continued},
		{"does not print it", withSource(t, "{{ messages[0].content }}"), answer, continued},
		{"does not print it", withSource(t, "{{ messages[-1].content[1:] }}"), answer, continued},
		{"does not print it", withSource(t, "{{ messages[-1].content }}{{ messages[-1].content }}"), answer, continued},
	} {
		_, err := c.m.Template.Encode([]chat.Message{chattest.User("a"), c.last}, c.opts)
		assert.ErrorContains(t, err, c.want)
	}
}
