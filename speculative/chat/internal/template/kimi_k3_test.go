package template_test

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func k3Text(t *testing.T, m chattest.Model, opts chat.TemplateOptions, history ...chat.Message) string {
	return m.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(m.Ask(t, opts, history...).Prompt)
}

func checkK3Prompts(t *testing.T, m chattest.Model, published bool) {
	for i, c := range chattest.ReadSectionsExpected(t).K3 {
		ids, err := m.Template.Encode(c.Messages, c.Options)
		require.NoError(t, err, i)
		assert.Equal(t, map[bool]string{false: c.Tiny, true: c.Published}[published], chattest.Digest(ids), "case %d: %s", i, m.Tokenizer.Decode(ids))
	}
}

func TestK3PromptsAreTheMakers(t *testing.T) {
	checkK3Prompts(t, chattest.LoadModel(t, chattest.KimiK3(t)), false)
}

func TestPublishedK3PromptsAreTheMakers(t *testing.T) {
	m := chattest.LoadModel(t, chattest.PublishedKimiK3(t))
	checkK3Prompts(t, m, true)
	assert.Equal(t, []int{163585, 163586}, m.Tokenizer.EndTokens())
}

// The oracle's copy of Moonshot's code writes values afresh. Moonshot's own keeps them, as here.
func TestK3KeepsPastArgumentsAsTheyWereWritten(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiK3(t))
	for arguments, want := range map[string]string{
		` { "a" : 1e2 ,"b":[1,2], "a":"\u00e9" } junk`: `⟨argument key="a" type="number"⟩1e2⟨/argument⟩` +
			`⟨argument key="b" type="array"⟩[1,2]⟨/argument⟩⟨argument key="a" type="string"⟩é⟨/argument⟩`,
		"{\"a\tb\": \"x\n\\\"\", \"c\": [\"\n\"]}": "⟨argument key=\"a\tb\" type=\"string\"⟩x\n\"⟨/argument⟩⟨argument key=\"c\" type=\"array\"⟩[\"\n\"]⟨/argument⟩",
		`[1]`:       `⟨json type="object"⟩[1]⟨/json⟩`,
		`{"a": 1,}`: `⟨json type="object"⟩{"a": 1,}⟨/json⟩`,
		" ":         `⟨json type="object"⟩ ⟨/json⟩`,
	} {
		text := k3Text(t, m, chat.TemplateOptions{}, chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "f", Arguments: arguments}}})
		assert.Contains(t, text, chattest.K3Tags(`index="1"⟩`+want+"⟨/call⟩"))
	}
}

func TestK3TakesTheNearestEffort(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiK3(t))
	for effort, want := range map[string]string{"": "max", "minimal": "low", "medium": "high", "xhigh": "max"} {
		assert.Contains(t, k3Text(t, m, chat.TemplateOptions{ReasoningEffort: effort}), "`thinking_effort="+want+"`")
	}
	for _, name := range []string{"thinking_effort", "reasoning_effort"} {
		for _, low := range []any{"low", json.RawMessage(`"low"`)} {
			assert.Contains(t, k3Text(t, m, chat.TemplateOptions{ReasoningEffort: "high", Variables: map[string]any{name: low}}), "`thinking_effort=low`")
		}
	}
	const question = `⟨message role="user"⟩a⟨/message⟩<|end_of_msg|>⟨message role="assistant"⟩`
	assert.Equal(t, chattest.K3Tags(question+"⟨think⟩"), k3Text(t, m, chat.TemplateOptions{Variables: map[string]any{"thinking_effort": json.RawMessage("null")}}))
	for _, off := range []chat.TemplateOptions{{ReasoningEffort: "none"}, {Variables: map[string]any{"enable_thinking": false}}} {
		assert.Equal(t, chattest.K3Tags(question+"⟨response⟩"), k3Text(t, m, off))
	}
}

func TestK3ContinuesAMessageWhereTheModelLeftIt(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiK3(t))
	opts := chat.TemplateOptions{Tools: chattest.WithTools.Tools, ToolChoice: chat.ToolChoice{Name: "f"}}
	prompt := k3Text(t, m, opts)
	require.Contains(t, prompt, "tool_choice=required")
	opts.ContinueFinalMessage = true
	for want, last := range map[string]chat.Message{
		"b ":                    {Reasoning: "b "},
		"b⟨/think⟩⟨response⟩c ": {Reasoning: "b", Content: "c "},
		"⟨/think⟩⟨response⟩":    {},
	} {
		last.Role = "assistant"
		assert.Equal(t, prompt+chattest.K3Tags(want), k3Text(t, m, opts, last))
	}
}

func TestWhatK3CannotWriteIsNamed(t *testing.T) {
	m := chattest.LoadModel(t, chattest.KimiK3(t))
	user, continued := chattest.User("a"), chat.TemplateOptions{ContinueFinalMessage: true, Thinking: new(false)}
	for want, c := range map[string]struct {
		last chat.Message
		opts chat.TemplateOptions
	}{
		"the image in message 1":     {last: chat.Message{Role: "user", Parts: []chat.Part{{Image: []byte{1}}}}},
		`the role is "robot"`:        {last: chat.Message{Role: "robot"}},
		"needs a name":               {last: chat.Message{Role: "tool"}},
		"since it has tool calls":    {chattest.Exchange([]string{"a"})[0], continued},
		"within its reasoning":       {chat.Message{Role: "assistant", Reasoning: "b"}, continued},
		"must be low, high or max":   {user, chat.TemplateOptions{Variables: map[string]any{"thinking_effort": "medium"}}},
		"must be true or false":      {user, chat.TemplateOptions{Variables: map[string]any{"thinking": "no"}}},
		"format is not JSON":         {user, chat.TemplateOptions{ResponseFormat: &chat.ResponseFormat{Schema: json.RawMessage("{")}}},
		"more than 262144 JSON valu": {user, chat.TemplateOptions{ResponseFormat: &chat.ResponseFormat{Schema: json.RawMessage("[" + strings.Repeat("0,", 1<<18) + "0]")}}},
	} {
		_, err := m.Template.Encode([]chat.Message{user, c.last}, c.opts)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, strings.Contains(want, "image"), errors.Is(err, errors.ErrUnsupported), want)
	}

	_, err := m.Template.EncodeContext(t.Context(), slices.Repeat([]chat.Message{user}, 1000), chat.TemplateOptions{}, 500)
	assert.ErrorIs(t, err, chat.ErrTooLong)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = m.Template.EncodeContext(ended, []chat.Message{user}, chat.TemplateOptions{}, 0)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestATemplateReplacesK3sFormat(t *testing.T) {
	dir := chattest.KimiK3(t)
	m := chattest.LoadModel(t, dir)
	for source, want := range map[string]chattest.Answer{
		`{{ messages[0].content }}⟨message role="assistant"⟩⟨think⟩`: {Reasoning: "b", Content: "c"},
		`{{ messages[0].content }}:`:                                 {Content: chattest.K3Tags("b⟨/think⟩⟨response⟩c")},
	} {
		chattest.Write(t, dir, "own.jinja", chattest.K3Tags(source))
		var err error
		m.Template, err = chat.LoadTemplateFile(filepath.Join(dir, "own.jinja"), m.Tokenizer)
		require.NoError(t, err)
		assert.Equal(t, chattest.K3Tags(strings.Replace(source, "{{ messages[0].content }}", "a", 1)), k3Text(t, m, chat.TemplateOptions{}))
		assert.Equal(t, want, m.Ask(t, chat.TemplateOptions{}).Parse(t, chattest.Encode(t, m.Tokenizer, chattest.K3Tags("b⟨/think⟩⟨response⟩c"))))
	}
}
