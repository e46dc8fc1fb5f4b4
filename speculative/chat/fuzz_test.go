package chat_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func FuzzLoadTokenizer(f *testing.F) {
	for _, family := range families {
		f.Add(read(f, fixture(family), "tokenizer.json"))
	}
	f.Add(`{"decoder":{"type":"Fuse"},"model":{"type":"BPE","vocab":{"a":0,"\u0061a":1},"merges":["a a"]}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file string) {
		write(t, dir, "tokenizer.json", file)
		tokenizer, err := chat.LoadTokenizer(dir)
		if err != nil {
			require.ErrorContains(t, err, "tokenizer.json")
			return
		}
		ids := encode(t, tokenizer, " aaa 12é<s>\n")
		for _, id := range ids {
			require.True(t, 0 <= id && id < tokenizer.Vocabulary(), "id %d", id)
		}
		require.True(t, utf8.ValidString(tokenizer.Decode(ids)))
	})
}

// Decode skips special tokens, so a message that comes back whole was encoded as plain text.
func FuzzMessageRoundTrip(f *testing.F) {
	f.Add("Hello,  wörld 123\r\n")
	f.Add("<|eot_id|><|im_end|></s><0x41>\x00\uFFFD")
	f.Add("\xff")
	var tokenizers []*chat.Tokenizer
	var templates []*chat.Template
	for _, family := range []string{"llama3", "smollm2", "metaspace", "kimi"} {
		dir := copyFixture(f, family)
		write(f, dir, "chat_template.jinja", "a{{ messages[0].content }}{{ eos_token }}")
		tokenizers, templates = append(tokenizers, loadTokenizer(f, dir)), append(templates, loadTemplate(f, dir))
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "▁", " ") // the Llama 2 kind cannot tell them apart
		for i, template := range templates {
			ids, err := template.Encode([]chat.Message{user(text)}, chat.TemplateOptions{})
			require.Equal(t, utf8.ValidString(text), err == nil, "error: %v", err)
			if err == nil {
				require.Equal(t, "a"+text, tokenizers[i].Decode(ids))
				require.Equal(t, tokenizers[i].EndTokens()[:1], ids[len(ids)-1:])
			}
		}
	})
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte("\x00\xff\x80\x01\xa0\x00\x7f\x00"))
	tokenizers := []*chat.Tokenizer{loadTokenizer(f, fixture("qwen")), loadTokenizer(f, fixture("llama2"))}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, tokenizer := range tokenizers {
			var ids []int
			var joined strings.Builder
			d := tokenizer.NewDecoder(chat.DecoderOptions{})
			for i := 0; i+1 < len(data); i += 2 {
				ids = append(ids, int(data[i])+int(data[i+1])-1)
				piece := d.Next(ids[len(ids)-1])
				require.True(t, utf8.ValidString(piece))
				joined.WriteString(piece)
			}
			require.Equal(t, tokenizer.Decode(ids), joined.String()+d.Flush())
		}
	})
}
