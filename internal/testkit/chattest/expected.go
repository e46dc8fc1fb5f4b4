package chattest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

// Expected is what transformers gives for one family.
type Expected struct {
	Size, End int
	Prompts   []struct {
		Text    *string // nil for ids that were drawn at random
		IDs     []int
		Decoded string
	}
	Chats, MarkerChats []ChatCase
}

type ChatCase struct {
	Messages  []chat.Message
	Variables map[string]any
	IDs       []int
	Error     string
}

func EachFamily(t *testing.T, check func(t *testing.T, dir string, want Expected)) {
	for _, family := range Families {
		t.Run(family, func(t *testing.T) {
			var want Expected
			require.NoError(t, json.Unmarshal([]byte(Read(t, Fixture(family), "expected.json")), &want))
			require.NotEmpty(t, want.Prompts)
			require.NotEmpty(t, want.Chats)
			require.NotEmpty(t, want.MarkerChats)
			check(t, Fixture(family), want)
		})
	}
}

func CheckChats(t *testing.T, dir string, cases []ChatCase) {
	template := LoadTemplate(t, dir)
	for _, c := range cases {
		ids, err := template.Encode(c.Messages, chat.TemplateOptions{Variables: c.Variables})
		if c.Error != "" {
			assert.ErrorContains(t, err, c.Error)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, c.IDs, ids, "%q", c.Messages)
	}
}

// ToolsExpected is what internal/testkit/oracle/chat_tool_fixtures.py records of jinja2.
type ToolsExpected struct {
	Conversations []ToolConversation
	Kimi, Hermes  []ToolPrompt
	Published     map[string][]ToolPrompt // by the template's file
}

// FormatsExpected is what internal/testkit/oracle/chat_format_fixtures.py records of transformers.
type FormatsExpected struct {
	Conversations    []ToolConversation
	Granite          []ToolPrompt
	Small, Published map[string][]ToolPrompt // by the template's file
}

type ToolConversation struct {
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

type ToolPrompt struct {
	Conversation string
	Thinking     *bool
	Text, IDs    string // digests; there may be none of the ids
	Error        string // with which the template refuses
}

func (c ToolConversation) messages() (messages []chat.Message) {
	for _, m := range c.Messages {
		message := chat.Message{Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		messages = append(messages, message)
	}
	return messages
}

func ReadToolsExpected(t *testing.T) (want ToolsExpected) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(Read(t, Fixture("tools"), "expected.json")), &want))
	return want
}

func CheckToolPrompts(t *testing.T, dir string, conversations []ToolConversation, prompts []ToolPrompt) {
	m := LoadModel(t, dir)
	byName := map[string]ToolConversation{}
	for _, c := range conversations {
		byName[c.Name] = c
	}
	require.NotEmpty(t, prompts)
	for i, want := range prompts {
		c := byName[want.Conversation]
		ids, err := m.Template.Encode(c.messages(), chat.TemplateOptions{Tools: c.Tools, Thinking: want.Thinking, Variables: c.Variables})
		if want.Error != "" {
			assert.ErrorContains(t, err, want.Error, c.Name)
			continue
		}
		require.NoError(t, err, c.Name)
		text := m.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids)
		assert.Equal(t, want.Text, fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))), "prompt %d, %s:\n%s", i, c.Name, text)
		assert.Equal(t, cmp.Or(want.IDs, Digest(ids)), Digest(ids), "prompt %d, %s", i, c.Name)
	}
}

// KimiExpected is what internal/testkit/oracle/kimi_tokenizer_fixtures.py records of tiktoken.
type KimiExpected struct {
	Texts     []string
	LongTexts [][]struct {
		Unit  string
		Count int
	}
	// Tiny and Published hold a digest of the ids for each text, then for each long text.
	Tiny, Published []string
	TinyChats       []ChatCase
	PublishedChats  map[string][]ChatCase // by the template's file
	Splits          struct {
		Alphabet, Digest string
		Longest          int
	}
	Classes string
}

func ReadKimiExpected(t testing.TB) KimiExpected {
	t.Helper()
	var want KimiExpected
	require.NoError(t, json.Unmarshal([]byte(Read(t, Fixture("kimi"), "expected.json")), &want))
	require.Len(t, want.Texts, 2000)
	return want
}

// Digest shortens a list of numbers as the oracle scripts do.
func Digest(numbers []int) string {
	var text []byte
	for _, number := range numbers {
		text = append(strconv.AppendInt(text, int64(number), 10), ',')
	}
	return fmt.Sprintf("%.4x", sha256.Sum256(text))
}
