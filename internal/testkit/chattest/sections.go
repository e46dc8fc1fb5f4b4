package chattest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

// K3Tags gives Kimi K3's tags, which the tests write as ⟨think⟩ and ⟨/think⟩.
var K3Tags = strings.NewReplacer("⟨/", "<|close|>", "⟨", "<|open|>", "⟩", "<|sep|>").Replace

// HarmonyMarkers gives harmony's markers, which the tests write short. ¶ ends a message, and begins the assistant's next.
var HarmonyMarkers = strings.NewReplacer(
	"¶", "<|end|><|start|>assistant", "⟦", "<|start|>", "⟨", "<|channel|>", "№", "<|constrain|>", "⟩", "<|message|>", "⟧", "<|end|>",
).Replace

// K3Parts is [K3Tags], with shorter forms still for the tags that follow reasoning:
//
//	REASONING¶CONTENT⟦«NAME¦⌈KEY‹STRING⌉⌈KEY›NUMBER⌉»⟧
func K3Parts(text string) string { return K3Tags(k3Parts.Replace(text)) }

var k3Parts = strings.NewReplacer(
	"¶", "⟨/think⟩⟨response⟩", "⟦", "⟨/response⟩⟨tools⟩", "⟧", "⟨/tools⟩⟨/message⟩", "«", `⟨call tool="`, "¦", `" index="1"⟩`, "»", "⟨/call⟩",
	"⌈", `⟨argument key="`, "‹", `" type="string"⟩`, "›", `" type="number"⟩`, "⌉", "⟨/argument⟩",
)

// KimiK3 returns a folder with the tiny Kimi's vocabulary under K3's names, and no template.
func KimiK3(t testing.TB) string { return k3Folder(t, Read(t, Fixture("kimi"), "tiktoken.model")) }

// PublishedKimiK3 is [KimiK3] with the published vocabulary, which K3 shares with K2.
func PublishedKimiK3(t testing.TB) string {
	return k3Folder(t, Read(t, PublishedData(t), "tokenizer/tiktoken.model"))
}

func k3Folder(t testing.TB, ranks string) string {
	t.Helper()
	dir, added := t.TempDir(), map[int]any{}
	for i, name := range []string{"[BOS]", "[EOS]", "<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"} {
		added[strings.Count(ranks, "\n")+i] = map[string]any{"content": name, "special": i < 3}
	}
	config, err := json.Marshal(map[string]any{"added_tokens_decoder": added, "eos_token": "[EOS]", "tokenizer_class": "TikTokenTokenizer"})
	require.NoError(t, err)
	Write(t, dir, "tiktoken.model", ranks)
	Write(t, dir, "tokenizer_config.json", string(config))
	return dir
}

// O200kPattern splits text for gpt-oss.
const O200kPattern = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?` +
	`|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?` +
	`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`

// Harmony returns a folder with the tiny Llama's vocabulary in gpt-oss's pipeline, its markers, and a small template.
func Harmony(t testing.TB) string {
	t.Helper()
	var file map[string]any
	require.NoError(t, json.Unmarshal([]byte(Read(t, Fixture("llama3"), "tokenizer.json")), &file))
	first, added := len(file["model"].(map[string]any)["vocab"].(map[string]any)), []any{}
	for i, name := range strings.Fields("startoftext endoftext return constrain channel start end message call") {
		added = append(added, map[string]any{"id": first + i, "content": fmt.Sprintf("<|%s|>", name), "special": true})
	}
	file["added_tokens"], file["post_processor"] = added, map[string]any{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false}
	file["pre_tokenizer"].(map[string]any)["pretokenizers"].([]any)[0].(map[string]any)["pattern"] = map[string]any{"Regex": O200kPattern}
	data, err := json.Marshal(file)
	require.NoError(t, err)
	dir := t.TempDir()
	Write(t, dir, "tokenizer.json", string(data))
	Write(t, dir, "tokenizer_config.json", `{"bos_token": "<|startoftext|>", "eos_token": "<|return|>", "pad_token": "<|endoftext|>"}`)
	Write(t, dir, "chat_template.jinja", Read(t, Fixture("sections"), "harmony.jinja"))
	return dir
}

// SectionsExpected is what internal/testkit/oracle/chat_section_fixtures.py records.
type SectionsExpected struct {
	K3 []struct {
		Messages        []chat.Message
		Options         chat.TemplateOptions
		Tiny, Published string // digests of the ids
	}
	Harmony []struct {
		Reply    string
		Messages []struct{ Channel, Recipient, Text string }
	}
	O200k struct{ Alphabet, Digest string }
}

func ReadSectionsExpected(t testing.TB) (want SectionsExpected) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(Read(t, Fixture("sections"), "expected.json")), &want))
	require.NotEmpty(t, want.K3)
	require.NotEmpty(t, want.Harmony)
	return want
}
