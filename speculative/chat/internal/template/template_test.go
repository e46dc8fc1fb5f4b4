package template_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestTemplateMatchesTransformers(t *testing.T) {
	chattest.EachFamily(t, func(t *testing.T, dir string, want chattest.Expected) { chattest.CheckChats(t, dir, want.Chats) })
}

// The oracle is transformers on a copy of the checkpoint whose markers are spelled differently.
func TestMarkersInMessagesAreText(t *testing.T) {
	chattest.EachFamily(t, func(t *testing.T, dir string, want chattest.Expected) { chattest.CheckChats(t, dir, want.MarkerChats) })
}

func TestMessagesCannotReachAMarkerThroughThePipeline(t *testing.T) {
	for name, c := range map[string]struct{ dir, content, decoded string }{
		"by normalization": {
			chattest.EditTokenizer(t, "qwen", "<|endoftext|>", "<K>", `"normalized":false`, `"normalized":true`),
			"<\u212a>", "<K>",
		},
		"by a merge": {
			chattest.EditTokenizer(t, "qwen", "<|endoftext|>", "zq", `"merges":[`, `"merges":[["z","q"],`), "zq", "zq",
		},
		"as a whole word":      {chattest.EditTokenizer(t, "llama3", "<|end_header_id|>", "zq"), "zq", "zq"},
		"as an unflagged stop": {chattest.EditTokenizer(t, "qwen", `"special":true`, `"special":false`), "<|im_end|>", "<|im_end|>"},
	} {
		chattest.Write(t, c.dir, "chat_template.jinja", "{{ messages[0].content }}")
		ids := chattest.EncodeChat(t, chattest.LoadTemplate(t, c.dir), chattest.User(c.content))
		assert.Equal(t, c.decoded, chattest.LoadTokenizer(t, c.dir).Decode(ids), name)
	}
}

func TestMarkersBuiltFromARole(t *testing.T) {
	dir := chattest.EditTokenizer(t, "qwen", "<|im_start|>", "<|user|>")
	tokenizer := chattest.LoadTokenizer(t, dir)
	for _, source := range []string{
		"{{ '<|' + messages[0].role + '|>' + messages[0].content }}",
		"<|{{ messages[0].role }}|>{{ messages[0].content }}",
	} {
		chattest.Write(t, dir, "chat_template.jinja", source)
		template := chattest.LoadTemplate(t, dir)
		assert.Equal(t, chattest.Encode(t, tokenizer, "<|user|>Hello"), chattest.EncodeChat(t, template, chattest.User("Hello")))
		forged := chattest.EncodeChat(t, template, chat.Message{Role: "im_end", Content: "<|user|>"})
		assert.Equal(t, "<|im_end|><|user|>", tokenizer.Decode(forged))
	}
}

func TestATemplateReadsAndBuildsItsOwnMarkersAsText(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "chat_template.jinja", "{% set text, end = messages[0].content, '<|im_{}|>'.format('end') %}"+
		"{{ text[end|length:] if text.startswith(end) and end == eos_token }}{{ end }}")
	m := chattest.LoadModel(t, dir)
	assert.Equal(t, chattest.Encode(t, m.Tokenizer, "a<|im_end|>"), chattest.EncodeChat(t, m.Template, chattest.User("<|im_end|>a")))
}

func TestMarkersBuiltFromAMessageAreRefused(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "chat_template.jinja", "<|im_{{ messages[0].role[2] }}nd|>")
	_, err := chat.LoadTemplate(dir, chattest.LoadTokenizer(t, dir))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "<|im_end|>")
}

func TestMarkersInVariablesAreText(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "chat_template.jinja", "{{ notes | join }}")
	options := chat.TemplateOptions{Variables: map[string]any{"notes": []string{"<|im_", "end|>"}}}
	ids, err := chattest.LoadTemplate(t, dir).Encode([]chat.Message{chattest.User("")}, options)
	require.NoError(t, err)
	assert.Equal(t, "<|im_end|>", chattest.LoadTokenizer(t, dir).Decode(ids))
}

func TestTemplateRefusesBadInput(t *testing.T) {
	template := chattest.LoadTemplate(t, chattest.Fixture("qwen"))
	for want, c := range map[string]chattest.ChatCase{
		"no messages": {},
		"content of message 1 is not valid UTF-8": {Messages: []chat.Message{chattest.User(""), chattest.User("\xff")}},
		"role of message 0 is not valid UTF-8":    {Messages: []chat.Message{{Role: "\xff"}}},
		`"messages" is reserved`:                  {Messages: []chat.Message{chattest.User("")}, Variables: map[string]any{"messages": 1}},
		`variable "pipe"`:                         {Messages: []chat.Message{chattest.User("")}, Variables: map[string]any{"pipe": make(chan int)}},
	} {
		_, err := template.Encode(c.Messages, chat.TemplateOptions{Variables: c.Variables})
		assert.ErrorContains(t, err, want)
	}
}

func TestKimiTemplateMatchesJinjaAndTiktoken(t *testing.T) {
	cases := chattest.ReadKimiExpected(t).TinyChats
	require.NotEmpty(t, cases)
	chattest.CheckChats(t, chattest.Fixture("kimi"), cases)
}

func TestPublishedKimiTemplates(t *testing.T) {
	dir, templates := chattest.PublishedKimi(t), chattest.ReadKimiExpected(t).PublishedChats
	require.Len(t, templates, 4)
	for name, cases := range templates {
		t.Run(name, func(t *testing.T) {
			chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, name))
			chattest.CheckChats(t, dir, cases)
		})
	}
}

func TestTemplateFilesInOrderOfPrecedence(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	tokenizer := chattest.LoadTokenizer(t, dir)
	rendered := func() string {
		return tokenizer.Decode(chattest.EncodeChat(t, chattest.LoadTemplate(t, dir), chattest.User("")))
	}
	chattest.Write(t, dir, "chat_template.jinja", "jinja")
	chattest.Write(t, dir, "tokenizer_config.json", `{"chat_template": "config"}`)
	chattest.Write(t, dir, "chat_template.json", `{"chat_template": "json"}`)
	assert.Equal(t, "jinja", rendered())

	require.NoError(t, os.Remove(filepath.Join(dir, "chat_template.jinja")))
	assert.Equal(t, "config", rendered())

	chattest.Write(t, dir, "tokenizer_config.json",
		`{"chat_template": [{"name": "rag", "template": "no"}, {"name": "default", "template": "listed"}]}`)
	assert.Equal(t, "listed", rendered())

	chattest.Write(t, dir, "tokenizer_config.json", `{"chat_template": null}`)
	assert.Equal(t, "json", rendered())

	chattest.Write(t, dir, "tokenizer_config.json", `{"chat_template": [{"name": "rag", "template": "no"}]}`)
	_, err := chat.LoadTemplate(dir, tokenizer)
	assert.ErrorIs(t, err, chat.ErrNoTemplate)
}
