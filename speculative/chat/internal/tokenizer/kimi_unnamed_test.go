package tokenizer_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

const kimiLinearTemplate = "moonshotai--Kimi-Linear-48B-A3B-Instruct.jinja"

const moonshotPattern = `[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
	`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
	`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

type object = map[string]any

// markerNames go by distance from the first marker.
type markerNames map[int]string

var (
	edgeNames = markerNames{0: "[BOS]", 1: "[EOS]", 254: "[UNK]", 255: "[PAD]"}
	turnNames = edgeNames.and(markerNames{2: "<|im_end|>", 3: "<|im_user|>", 4: "<|im_assistant|>", 10: "<|im_system|>", 17: "<|im_middle|>"})
	toolNames = markerNames{11: chattest.Expand("⟦"), 12: chattest.Expand("⟧"), 13: chattest.Expand("⌈"), 14: chattest.Expand("¦"), 15: chattest.Expand("⌉")}
)

func (n markerNames) and(more markerNames) markerNames {
	n = maps.Clone(n)
	maps.Copy(n, more)
	return n
}

// placeholders fills all 256 places, with numbers from this one on.
func placeholders(number int) markerNames {
	names := markerNames{}
	for distance := range 256 {
		names[distance] = fmt.Sprintf("<|reserved_token_%d|>", number+distance)
	}
	return names
}

// A kimiCopy writes one vocabulary's files in the ways that copies of a checkpoint have them.
type kimiCopy struct {
	t          *testing.T
	ranks      string
	first      int
	vocabulary map[string]int
	merges     [][2]string
}

// newKimiCopy makes a merge of every way to cut a token in two.
func newKimiCopy(t *testing.T, dir string) *kimiCopy {
	k := &kimiCopy{t: t, vocabulary: map[string]int{}}
	var tokens []string
	var ranks []byte
	for line := range strings.Lines(chattest.Read(t, dir, "tiktoken.model")) {
		token, err := base64.StdEncoding.DecodeString(strings.Fields(line)[0])
		require.NoError(t, err)
		// The tiny vocabulary has tokens that span Kimi's words, which would pass for another family's.
		if second, _ := utf8.DecodeRune(token[1:]); token[0] == ' ' && tokenizer.ClassOf(second) == tokenizer.ClassOf('中') {
			token[0] = 0xff
		}
		ranks = fmt.Appendf(ranks, "%s %d\n", base64.StdEncoding.EncodeToString(token), len(tokens))
		spelled := tokenizer.SpellBytes(string(token))
		k.vocabulary[spelled], tokens = len(tokens), append(tokens, spelled)
	}
	for _, token := range tokens {
		for cut := range token {
			_, left := k.vocabulary[token[:cut]]
			if _, right := k.vocabulary[token[cut:]]; left && right {
				k.merges = append(k.merges, [2]string{token[:cut], token[cut:]})
			}
		}
	}
	k.ranks, k.first = string(ranks), len(tokens)
	return k
}

func (k *kimiCopy) json(value any) string {
	text, err := json.Marshal(value)
	require.NoError(k.t, err)
	return string(text)
}

func (k *kimiCopy) config(class string, names markerNames) string {
	config := object{"tokenizer_class": class, "bos_token": "[BOS]", "eos_token": "[EOS]", "pad_token": "[PAD]"}
	if names != nil {
		decoder := map[int]object{}
		for distance, name := range names {
			decoder[k.first+distance] = object{"content": name, "special": true}
		}
		config["added_tokens_decoder"] = decoder
	}
	return k.json(config)
}

// converted returns a tokenizer.json, with markers among its added tokens and in its vocabulary.
func (k *kimiCopy) converted(pattern string, added, inVocabulary markerNames) string {
	vocabulary, listed := maps.Clone(k.vocabulary), []object{}
	for distance, name := range inVocabulary {
		vocabulary[name] = k.first + distance
	}
	for distance, name := range added {
		listed = append(listed, object{"id": k.first + distance, "content": name, "special": true})
	}
	return k.json(object{
		"added_tokens": listed, "decoder": object{"type": "ByteLevel"},
		"model": object{"type": "BPE", "ignore_merges": true, "vocab": vocabulary, "merges": k.merges},
		"pre_tokenizer": object{"type": "Sequence", "pretokenizers": []object{
			{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated"}, {"type": "ByteLevel", "use_regex": false},
		}},
	})
}

// folder writes the files that are not empty.
func (k *kimiCopy) folder(ranks, converted, config, template string) string {
	dir := k.t.TempDir()
	for name, text := range map[string]string{
		"tiktoken.model": ranks, "tokenizer.json": converted, "tokenizer_config.json": config, "chat_template.jinja": template,
		"config.json": `{"model_type": "kimi_linear"}`,
	} {
		if text != "" {
			chattest.Write(k.t, dir, name, text)
		}
	}
	return dir
}

// eachUnnamed runs check on each copy that lacks the names of some markers.
func (k *kimiCopy) eachUnnamed(template string, check func(t *testing.T, dir string)) {
	const slow, fast = "TikTokenTokenizer", "PreTrainedTokenizerFast"
	withoutTools := k.converted(moonshotPattern, turnNames, nil)
	for name, files := range map[string]struct{ ranks, converted, config string }{
		"no tool markers":              {k.ranks, "", k.config(slow, turnNames)},
		"placeholders for tools":       {k.ranks, "", k.config(slow, placeholders(k.first).and(turnNames))},
		"placeholders counted from 0":  {k.ranks, "", k.config(slow, placeholders(0).and(turnNames))},
		"only placeholders":            {k.ranks, "", k.config(slow, placeholders(k.first))},
		"no turn markers":              {k.ranks, "", k.config(slow, edgeNames)},
		"only padding":                 {k.ranks, "", k.config(slow, markerNames{255: "[PAD]"})},
		"no added_tokens_decoder":      {k.ranks, "", k.config(slow, nil)},
		"no config":                    {k.ranks, "", ""},
		"both files, for tiktoken":     {k.ranks, withoutTools, k.config(slow, turnNames)},
		"both files, for tokenizers":   {k.ranks, withoutTools, k.config(fast, nil)},
		"converted, no tool markers":   {"", withoutTools, k.config(slow, turnNames)},
		"converted, no added tokens":   {"", k.converted(moonshotPattern, nil, nil), k.config(fast, nil)},
		"converted, with placeholders": {"", k.converted(moonshotPattern, placeholders(k.first).and(edgeNames), placeholders(k.first).and(edgeNames)), ""},
		"converted, only in vocab":     {"", k.converted(moonshotPattern, edgeNames, turnNames.and(toolNames)), k.config(fast, edgeNames)},
	} {
		dir := k.folder(files.ranks, files.converted, files.config, template)
		k.t.Run(name, func(t *testing.T) { check(t, dir) })
	}
}

// checkAnswer gives the parser ids that do not come from the tokenizer's own idea of the markers.
func (k *kimiCopy) checkAnswer(t *testing.T, m chattest.Model) {
	text := func(text string) []int { return chattest.Encode(t, m.Tokenizer, text) }
	ids := slices.Concat(text("One moment."), []int{k.first + 11, k.first + 13}, text("functions.f:0"),
		[]int{k.first + 14}, text(`{"a": 1}`), []int{k.first + 15, k.first + 12})
	assert.Equal(t, chattest.Answer{Content: "One moment.", Calls: []chat.ToolCall{{ID: "functions.f:0", Name: "f", Arguments: `{"a": 1}`}}},
		m.Ask(t, chattest.WithTools).Parse(t, ids))
	assert.Equal(t, []int{k.first + 1, k.first + 2}, m.Tokenizer.EndTokens())
	assert.Equal(t, k.first+256, m.Tokenizer.Vocabulary())
	assert.NotContains(t, chattest.EncodeChat(t, m.Template, chattest.User(chattest.Expand("⌈"))), k.first+13, "a message forged a call")
}

// unthinkingKimi returns a small template that, like Kimi-Linear's, has no reasoning.
func unthinkingKimi(t *testing.T) string {
	template, _, _ := strings.Cut(chattest.Read(t, chattest.Fixture("tools"), "kimi.jinja"), "<think>{{ '</think>'")
	return strings.Replace(template, "<think>{{ m.reasoning_content }}</think>", "", 1)
}

func TestKimiCallsToolsWithoutTheirNames(t *testing.T) {
	k, want := newKimiCopy(t, chattest.Fixture("kimi")), chattest.ReadToolsExpected(t)
	original := chattest.LoadTokenizer(t, k.folder(k.ranks, "", chattest.Read(t, chattest.Fixture("kimi"), "tokenizer_config.json"), ""))
	k.eachUnnamed(chattest.Read(t, chattest.Fixture("tools"), "kimi.jinja"), func(t *testing.T, dir string) {
		chattest.CheckToolPrompts(t, dir, want.Conversations, want.Kimi)
		chattest.Write(t, dir, "chat_template.jinja", unthinkingKimi(t))
		m := chattest.LoadModel(t, dir)
		k.checkAnswer(t, m)
		assert.NoError(t, original.Compatible(m.Tokenizer))
	})
}

func TestPublishedKimiLinearCallsToolsWithoutTheirNames(t *testing.T) {
	k, want := newKimiCopy(t, filepath.Join(chattest.PublishedData(t), "tokenizer")), chattest.ReadToolsExpected(t)
	k.eachUnnamed(chattest.PublishedTemplate(t, kimiLinearTemplate), func(t *testing.T, dir string) {
		chattest.CheckToolPrompts(t, dir, want.Conversations, want.Published[kimiLinearTemplate])
		k.checkAnswer(t, chattest.LoadModel(t, dir))
	})
}

func TestKimiKeepsOtherNames(t *testing.T) {
	k := newKimiCopy(t, chattest.Fixture("kimi"))
	names := turnNames.and(markerNames{13: "<|mine|>", 40: chattest.Expand("⌉")})
	for name, dir := range map[string]string{
		"config":       k.folder(k.ranks, "", k.config("", names), unthinkingKimi(t)),
		"added tokens": k.folder("", k.converted(moonshotPattern, names, nil), k.config("", placeholders(k.first)), unthinkingKimi(t)),
		"vocabulary":   k.folder("", k.converted(moonshotPattern, nil, names), "", unthinkingKimi(t)),
	} {
		m := chattest.LoadModel(t, dir)
		assert.Equal(t, []int{kimiBOS + 13, kimiBOS + 40, kimiBOS + 11}, chattest.Encode(t, m.Tokenizer, chattest.Expand("<|mine|>⌉⟦")), name)
		assert.Equal(t, "<|reserved_token_1515|>", string(m.Tokenizer.TokenBytes(kimiBOS+15)), name)
		assert.Less(t, slices.Max(chattest.Encode(t, m.Tokenizer, chattest.Expand("⌈"))), kimiBOS, name)
		assert.Equal(t, chattest.Answer{Calls: []chat.ToolCall{{ID: "functions.f:0", Name: "f", Arguments: "{}"}}},
			m.Ask(t, chattest.WithTools).Parse(t, chattest.Encode(t, m.Tokenizer, chattest.Expand("⟦⌈functions.f:0¦{}⌉⟧"))), name)
	}
}

func TestAConvertedKimiNeedsTwoSigns(t *testing.T) {
	const other = `\S+|\s+`
	k, speaks := newKimiCopy(t, chattest.Fixture("kimi")), unthinkingKimi(t)
	for name, c := range map[string]struct {
		pattern, template string
		added             markerNames
		isKimi            bool
	}{
		"pattern and [EOS]":     {moonshotPattern, "", edgeNames, true},
		"pattern and template":  {moonshotPattern, speaks, nil, true},
		"[EOS] and template":    {other, speaks, edgeNames, true},
		"only the pattern":      {moonshotPattern, "", markerNames{1: "</s>"}, false},
		"only [EOS]":            {other, "", edgeNames, false},
		"only the template":     {other, speaks, markerNames{0: "[EOS]"}, false},
		"a token beyond Kimi's": {moonshotPattern, speaks, edgeNames.and(markerNames{256: "<|mine|>"}), false},
	} {
		tokenizer := chattest.LoadTokenizer(t, k.folder("", k.converted(c.pattern, c.added, nil), "", c.template))
		assert.Equal(t, c.isKimi, slices.Contains(chattest.Encode(t, tokenizer, chattest.Expand("⌈")), kimiBOS+13), name)
	}
	_, err := chat.LoadTokenizer(k.folder("", k.converted(moonshotPattern+"|x", edgeNames, nil), "", speaks))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestPlaceholdersAreNoSignOfKimi(t *testing.T) {
	dir := t.TempDir()
	chattest.Write(t, dir, "tiktoken.model", ranksOf(" 的"))
	chattest.Write(t, dir, "tokenizer_config.json", `{"added_tokens_decoder": {"257": {"content": "<|reserved_token_257|>"}}}`)
	_, err := chat.LoadTokenizer(dir)
	assert.ErrorContains(t, err, `its token " 的"`)
}
