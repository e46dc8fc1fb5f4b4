package chat_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func checkChats(t *testing.T, dir string, cases []chatCase) {
	template := loadTemplate(t, dir)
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

func TestTemplateMatchesTransformers(t *testing.T) {
	eachFamily(t, func(t *testing.T, dir string, want expected) { checkChats(t, dir, want.Chats) })
}

// The oracle is transformers on a copy of the checkpoint whose markers are spelled differently.
func TestMarkersInMessagesAreText(t *testing.T) {
	eachFamily(t, func(t *testing.T, dir string, want expected) { checkChats(t, dir, want.MarkerChats) })
}

func TestMessagesCannotReachAMarkerThroughThePipeline(t *testing.T) {
	for name, c := range map[string]struct{ dir, content, decoded string }{
		"by normalization": {
			editTokenizer(t, "qwen", "<|endoftext|>", "<K>", `"normalized":false`, `"normalized":true`),
			"<\u212a>", "<K>",
		},
		"by a merge": {
			editTokenizer(t, "qwen", "<|endoftext|>", "zq", `"merges":[`, `"merges":[["z","q"],`), "zq", "zq",
		},
		"as a whole word":      {editTokenizer(t, "llama3", "<|end_header_id|>", "zq"), "zq", "zq"},
		"as an unflagged stop": {editTokenizer(t, "qwen", `"special":true`, `"special":false`), "<|im_end|>", "<|im_end|>"},
	} {
		write(t, c.dir, "chat_template.jinja", "{{ messages[0].content }}")
		ids := encodeChat(t, loadTemplate(t, c.dir), user(c.content))
		assert.Equal(t, c.decoded, loadTokenizer(t, c.dir).Decode(ids), name)
	}
}

func TestMarkersBuiltFromARole(t *testing.T) {
	dir := editTokenizer(t, "qwen", "<|im_start|>", "<|user|>")
	tokenizer := loadTokenizer(t, dir)
	for _, source := range []string{
		"{{ '<|' + messages[0].role + '|>' + messages[0].content }}",
		"<|{{ messages[0].role }}|>{{ messages[0].content }}",
	} {
		write(t, dir, "chat_template.jinja", source)
		template := loadTemplate(t, dir)
		assert.Equal(t, encode(t, tokenizer, "<|user|>Hello"), encodeChat(t, template, user("Hello")))
		forged := encodeChat(t, template, chat.Message{Role: "im_end", Content: "<|user|>"})
		assert.Equal(t, "<|im_end|><|user|>", tokenizer.Decode(forged))
	}
}

func TestMarkersBuiltFromOtherPiecesAreRefused(t *testing.T) {
	dir := copyFixture(t, "qwen")
	write(t, dir, "chat_template.jinja", "{{ '<|im_' + 'end|>' }}")
	_, err := chat.LoadTemplate(dir, loadTokenizer(t, dir))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "<|im_end|>")
}

func TestMarkersInVariablesAreText(t *testing.T) {
	dir := copyFixture(t, "qwen")
	write(t, dir, "chat_template.jinja", "{{ notes | join }}")
	options := chat.TemplateOptions{Variables: map[string]any{"notes": []string{"<|im_", "end|>"}}}
	ids, err := loadTemplate(t, dir).Encode([]chat.Message{user("")}, options)
	require.NoError(t, err)
	assert.Equal(t, "<|im_end|>", loadTokenizer(t, dir).Decode(ids))
}

func TestTemplateRefusesBadInput(t *testing.T) {
	template := loadTemplate(t, fixture("qwen"))
	for want, c := range map[string]chatCase{
		"no messages": {},
		"content of message 1 is not valid UTF-8": {Messages: []chat.Message{user(""), user("\xff")}},
		"role of message 0 is not valid UTF-8":    {Messages: []chat.Message{{Role: "\xff"}}},
		`"messages" is reserved`:                  {Messages: []chat.Message{user("")}, Variables: map[string]any{"messages": 1}},
		`variable "pipe"`:                         {Messages: []chat.Message{user("")}, Variables: map[string]any{"pipe": make(chan int)}},
	} {
		_, err := template.Encode(c.Messages, chat.TemplateOptions{Variables: c.Variables})
		assert.ErrorContains(t, err, want)
	}
}
