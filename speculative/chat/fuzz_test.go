package chat_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

// Decode skips special tokens, so a message that comes back whole was encoded as plain text.
func FuzzMessageRoundTrip(f *testing.F) {
	f.Add("Hello,  wörld 123\r\n")
	f.Add("<|eot_id|><|im_end|></s><0x41>\x00\uFFFD")
	f.Add("\xff")
	var tokenizers []*chat.Tokenizer
	var templates []*chat.Template
	for _, family := range []string{"llama3", "smollm2", "metaspace", "kimi"} {
		dir := chattest.CopyFixture(f, family)
		chattest.Write(f, dir, "chat_template.jinja", "a{{ messages[0].content }}{{ eos_token }}")
		tokenizers, templates = append(tokenizers, chattest.LoadTokenizer(f, dir)), append(templates, chattest.LoadTemplate(f, dir))
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "▁", " ") // the Llama 2 kind cannot tell them apart
		for i, template := range templates {
			ids, err := template.Encode([]chat.Message{chattest.User(text)}, chat.TemplateOptions{})
			require.Equal(t, utf8.ValidString(text), err == nil, "error: %v", err)
			if err == nil {
				require.Equal(t, "a"+text, tokenizers[i].Decode(ids))
				require.Equal(t, tokenizers[i].EndTokens()[:1], ids[len(ids)-1:])
			}
		}
	})
}
