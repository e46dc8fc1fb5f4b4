package madeup

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// A Family is a published model at its real width, but with so few layers, experts and tokens that two copies fit in a
// laptop's memory.
type Family struct {
	Name string
	// fill adds the tensors to a checkpoint that has a stock, and returns the config.
	fill func(c *checkpoint) map[string]any
}

// Families lists every [Family].
var Families = []Family{
	{"gpt-oss", (*checkpoint).gptOSS},
	{"kimi-k3", (*checkpoint).kimiK3},
	{"qwen3.5", (*checkpoint).qwen35},
	{"qwen3.5-moe", (*checkpoint).qwen35MoE},
}

// Write puts a checkpoint in a folder that exists. Its tokenizer takes each byte for a token, and its template prints the last message.
func (f Family) Write(dir string) error {
	const stockBytes = 128 << 20
	c := newCheckpoint(Sizes{}, NewStock(stockBytes, stockBytes))
	return errors.Join(c.write(dir, f.fill(c)), writeTokenizer(dir))
}

func writeTokenizer(dir string) error {
	vocabulary := make(map[string]int)
	for id := range 256 {
		vocabulary[fmt.Sprintf("<0x%02X>", id)] = id
	}
	tokenizer, err := json.Marshal(map[string]any{
		"model":   map[string]any{"type": "BPE", "byte_fallback": true, "vocab": vocabulary, "merges": []string{}},
		"decoder": map[string]any{"type": "ByteFallback"},
	})
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "tokenizer.json"), tokenizer, 0o600),
		os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{{ messages[-1].content }}"), 0o600))
}
