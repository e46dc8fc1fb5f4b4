package chattest

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func LoadTokenizer(t testing.TB, dir string) *chat.Tokenizer {
	t.Helper()
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	return tokenizer
}

func LoadTemplate(t testing.TB, dir string) *chat.Template {
	t.Helper()
	template, err := chat.LoadTemplate(dir, LoadTokenizer(t, dir))
	require.NoError(t, err)
	return template
}

func Encode(t testing.TB, tokenizer *chat.Tokenizer, text string) []int {
	t.Helper()
	ids, err := tokenizer.Encode(text)
	require.NoError(t, err)
	return ids
}

func EncodeChat(t testing.TB, template *chat.Template, messages ...chat.Message) []int {
	t.Helper()
	ids, err := template.Encode(messages, chat.TemplateOptions{})
	require.NoError(t, err)
	return ids
}

func User(content string) chat.Message { return chat.Message{Role: "user", Content: content} }

// Exchange returns a call of f with each id, and then a result for each answered id.
func Exchange(ids []string, answered ...string) []chat.Message {
	messages := []chat.Message{{Role: "assistant"}}
	for _, id := range ids {
		messages[0].ToolCalls = append(messages[0].ToolCalls, chat.ToolCall{ID: id, Name: "f"})
	}
	for _, id := range answered {
		messages = append(messages, chat.Message{Role: "tool", ToolCallID: id})
	}
	return messages
}

type Model struct {
	Tokenizer *chat.Tokenizer
	Template  *chat.Template
}

func LoadModel(t testing.TB, dir string) Model {
	t.Helper()
	tokenizer := LoadTokenizer(t, dir)
	template, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	return Model{tokenizer, template}
}

// A Request is all that a parser starts from.
type Request struct {
	Model
	Prompt   []int
	Messages []chat.Message
	Options  chat.TemplateOptions
}

func (m Model) Ask(t testing.TB, opts chat.TemplateOptions, history ...chat.Message) Request {
	t.Helper()
	messages := append([]chat.Message{User("a")}, history...)
	prompt, err := m.Template.Encode(messages, opts)
	require.NoError(t, err)
	return Request{m, prompt, messages, opts}
}

var WithTools = chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}, {Name: "g"}, {Name: "mcp:time"}}}

// Allocated returns the bytes that work allocates, whether or not it keeps them.
func Allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
