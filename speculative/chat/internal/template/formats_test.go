package template_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/chat/internal/files"
	"github.com/eaglet/eaglet/speculative/internal/hub"
)

// callsWritten has one call of f as each format's models write it, by a part of their templates' names.
// The first that matches counts.
var callsWritten = [][2]string{
	{"granite", `<tool_call>[{"arguments": {"a": "7"}, "name": "f"}]`},
	{"llama", `{"name": "f", "parameters": {"a": "7"}}`},
	{"deepseek31 deepseekv3_v5", `<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": "7"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>`},
	{"deepseek", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"a\": \"7\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
	{"mistral_args mistral_medium", `[TOOL_CALLS]f[ARGS]{"a": "7"}`},
	{"mistral", `[TOOL_CALLS][{"name": "f", "arguments": {"a": "7"}}]`},
	{"xml qwen3_coder", "<tool_call>\n<function=f>\n<parameter=a>\n7\n</parameter>\n</function>\n</tool_call>"},
	{"qwen", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"7\"}}\n</tool_call>"},
}

func callWritten(template string) string {
	for _, entry := range callsWritten {
		for part := range strings.FieldsSeq(entry[0]) {
			if strings.HasPrefix(template, part) {
				return entry[1]
			}
		}
	}
	return ""
}

// checkFormat compares a template's prompts with transformers', and runs a tool loop on it.
func checkFormat(t *testing.T, tokens, name, source string, conversations []chattest.ToolConversation, prompts []chattest.ToolPrompt) {
	dir := t.TempDir()
	for _, file := range []string{"tokenizer.json", "tokenizer_config.json"} {
		chattest.Write(t, dir, file, chattest.Read(t, tokens, file))
	}
	// The oracle does the same, so that no prompt has the date.
	chattest.Write(t, dir, "chat_template.jinja", strings.ReplaceAll(source, "strftime_now(", "("))
	chattest.CheckToolPrompts(t, dir, conversations, prompts)

	m, own := chattest.LoadModel(t, dir), callWritten(name)
	opts := chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Description: "declared", Parameters: []byte(`{"properties": {"a": {"type": "string"}, "declared": {}}}`)}}}
	request := m.Ask(t, opts)
	for _, entry := range callsWritten {
		answer := request.Parse(t, chattest.Encode(t, m.Tokenizer, entry[1]))
		if entry[1] != own {
			assert.NotEmpty(t, answer.Reasoning+answer.Content, "a call of %s", entry[0])
			continue
		}
		require.Equal(t, []string{`f {"a": "7"}`}, answer.CallTexts())
		assert.Empty(t, answer.Content)
		call := chat.Message{Role: "assistant", ToolCalls: answer.Calls}
		next := m.Ask(t, opts, call, chat.Message{Role: "tool", ToolCallID: answer.Calls[0].ID, Content: "the result"})
		assert.Regexp(t, `(?s)declared.*(\\?"a\\?": \\?"7|=a>\n7).*the result`, m.Tokenizer.Decode(next.Prompt))
	}
}

func readFormatsExpected(t *testing.T) chattest.FormatsExpected {
	return fixture.JSON[chattest.FormatsExpected](t, filepath.Join(chattest.Fixture("formats"), "expected.json"))
}

func TestEachFormatMatchesTransformers(t *testing.T) {
	dir, want := chattest.Fixture("formats"), readFormatsExpected(t)
	require.Len(t, want.Small, 7)
	for name, prompts := range want.Small {
		t.Run(name, func(t *testing.T) {
			checkFormat(t, dir, name, chattest.Read(t, dir, name), want.Conversations, prompts)
		})
	}
}

func TestTheMakersTemplatesMatchTransformers(t *testing.T) {
	dir, want := makersTemplates(t), readFormatsExpected(t)
	require.NotEmpty(t, want.Published)
	for name, prompts := range want.Published {
		t.Run(name, func(t *testing.T) {
			checkFormat(t, chattest.Fixture("formats"), name, chattest.Read(t, dir, name), want.Conversations, prompts)
		})
	}
}

func TestRealGraniteMatchesTransformers(t *testing.T) {
	dir, want := fixture.Download(t, hub.Resolve, fixture.Granite), readFormatsExpected(t)
	source, _, err := files.ReadTemplate(dir)
	require.NoError(t, err)
	checkFormat(t, dir, "granite", source, want.Conversations, want.Granite)
}

func TestMistralSeesOnlyItsOwnFormOfID(t *testing.T) {
	m := chattest.LoadModel(t, chattest.WithFormat(t, "formats", "mistral"))
	idsSeen := func(messages []chat.Message) (ids []string) {
		for _, found := range mistralID.FindAllStringSubmatch(m.Tokenizer.Decode(chattest.EncodeChat(t, m.Template, messages...)), -1) {
			ids = append(ids, found[1])
		}
		return ids
	}
	first := chattest.Exchange([]string{"call_1", "abcDEF123", "call_2", "nine-char"}, "nine-char", "call_2", "abcDEF123", "call_1")
	ids := idsSeen(first)
	require.Len(t, ids, 8)
	assert.Equal(t, "abcDEF123", ids[1])
	assert.Len(t, map[string]bool{ids[0]: true, ids[1]: true, ids[2]: true, ids[3]: true}, 4)
	assert.Equal(t, []string{ids[3], ids[2], ids[1], ids[0]}, ids[4:])

	// A longer conversation repeats them. Its second result has lost its call.
	longer := idsSeen(append(first, chattest.Exchange([]string{""}, "", "cut")...))
	require.Len(t, longer, 11)
	assert.Equal(t, ids, longer[:8])
	assert.Equal(t, longer[8], longer[9])
	assert.NotContains(t, ids, longer[8])
}

var mistralID = regexp.MustCompile(`id": "([a-zA-Z0-9]{9})"`)
