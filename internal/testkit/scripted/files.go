package scripted

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

const template = `{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson }}<|im_end|>{% endif %}
{% for message in messages %}
{{ '<|im_user|>' if message.role == 'user' else '<|im_assistant|>' if message.role == 'assistant' else '<|im_system|>' -}}
{{ message.name or message.role }}<|im_middle|>
{%- if message.role == 'assistant' %}<think>{{ message.reasoning_content or '' }}</think>{% endif %}
{% if message.role == 'tool' %}## Return of {{ message.tool_call_id }}
{% endif %}
{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}
{{- '<|media_pad|>' if part.type == 'image' else part.text }}{{ '' if loop.last else '\n' }}{% endfor %}{% endif %}
{% if message.tool_calls %}<|tool_calls_section_begin|>
{%- for call in message.tool_calls %}<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>
{{- call.function.arguments if call.function.arguments is string else call.function.arguments | tojson }}<|tool_call_end|>
{%- endfor %}<|tool_calls_section_end|>
{%- endif %}<|im_end|>
{%- endfor %}
<|im_assistant|>assistant<|im_middle|><think>{{ '</think>' if thinking is false else '' }}`

var markers = []string{
	"[BOS]", "[EOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>", "<think>", "</think>",
	"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>",
	"<|media_pad|>",
}

func load(t testing.TB) (*chat.Tokenizer, *chat.Template) {
	const bytes = 256
	var ranks []byte
	for b := range bytes {
		ranks = fmt.Appendf(ranks, "%s %d\n", base64.StdEncoding.EncodeToString([]byte{byte(b)}), b)
	}
	added := map[int]any{}
	for i, marker := range markers {
		added[bytes+i] = map[string]any{"content": marker, "special": !strings.Contains(marker, "tool") && !strings.Contains(marker, "think")}
	}
	config, err := json.Marshal(map[string]any{
		"added_tokens_decoder": added, "bos_token": "[BOS]", "eos_token": "[EOS]", "chat_template": template,
		"tokenizer_class": "TikTokenTokenizer", "auto_map": map[string]any{"AutoTokenizer": []any{"tokenization_kimi.TikTokenTokenizer", nil}},
	})
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tiktoken.model"), ranks, 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), config, 0o644))

	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	loaded, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	return tokenizer, loaded
}
