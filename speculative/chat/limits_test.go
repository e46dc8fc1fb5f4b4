package chat_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

// A countdown is a context that ends once it has been asked so many times.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestMaxTokensIsExact(t *testing.T) {
	for _, family := range append(chattest.Families, "kimi") {
		tokenizer, text := chattest.LoadTokenizer(t, chattest.Fixture(family)), "the cat, 123 times"
		want := chattest.Encode(t, tokenizer, text)
		got, err := tokenizer.EncodeContext(t.Context(), text, chat.EncodeOptions{MaxTokens: len(want)})
		require.NoError(t, err, family)
		assert.Equal(t, want, got, family)
		_, err = tokenizer.EncodeContext(t.Context(), text, chat.EncodeOptions{MaxTokens: len(want) - 1})
		assert.ErrorIs(t, err, chat.ErrTooLong, family)
	}
}

func TestTextThatCannotFitIsNotEncoded(t *testing.T) {
	tokenizer, text := chattest.LoadTokenizer(t, chattest.Fixture("smollm2")), strings.Repeat("a", 1<<20)
	assert.Less(t, chattest.Allocated(func() {
		_, err := tokenizer.EncodeContext(t.Context(), text, chat.EncodeOptions{MaxTokens: 1000})
		assert.ErrorIs(t, err, chat.ErrTooLong)
	}), 1<<16)
}

// The context must be looked at all along: between words, within one, and in a template's loop.
func TestEncodingStopsWithItsContext(t *testing.T) {
	check := func(name string, encode func(context.Context) error) {
		ctx := &countdown{t.Context(), 1000}
		assert.ErrorIs(t, encode(ctx), context.Canceled, name)
		assert.Greater(t, ctx.left, -10, name)
	}
	for _, family := range []string{"smollm2", "llama2", "kimi"} {
		tokenizer := chattest.LoadTokenizer(t, chattest.Fixture(family))
		for _, text := range []string{"the ", "the"} {
			check(family+text, func(ctx context.Context) error {
				_, err := tokenizer.EncodeContext(ctx, strings.Repeat(text, 5000), chat.EncodeOptions{})
				return err
			})
		}
	}
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "chat_template.jinja", "{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}")
	template, messages := chattest.LoadTemplate(t, dir), make([]chat.Message, 100)
	for i := range messages {
		messages[i] = chattest.User("a")
	}
	check("template", func(ctx context.Context) error {
		_, err := template.EncodeContext(ctx, messages, chat.TemplateOptions{}, 0)
		return err
	})
}

func TestInputThatGrowsWhenItIsPrintedIsRefused(t *testing.T) {
	nested := func(depth int, before, inner, after string) json.RawMessage {
		return json.RawMessage(strings.Repeat(before, depth) + inner + strings.Repeat(after, depth))
	}
	// In full, each of the first two would print about 100 MB.
	lines := nested(60, `{"type":"object","properties":{"a":`, `{"description":"`+strings.Repeat(`a\n`, 800_000)+`","type":"string"}`, "}}")
	deep := nested(1, `{"a":`, string(nested(500, "[", strings.Repeat("0,", 50_000)+"0", "]")), "}")
	many := nested(1, `{"a":[`, strings.Repeat("{},", 1<<18)+"{}", "]}")

	typeScript, indented := chattest.KimiWithTools(t), chattest.CopyFixture(t, "hermes")
	chattest.Write(t, indented, "chat_template.jinja", "{{ tools | tojson(indent=4) }}"+chattest.Read(t, indented, "chat_template.jinja"))
	for _, c := range []struct {
		dir, want string
		schema    json.RawMessage
	}{
		{typeScript, "16777216 bytes", lines}, {indented, "16777216 bytes", deep},
		{typeScript, "262144 JSON values", many}, {indented, "262144 JSON values", many},
	} {
		template := chattest.LoadTemplate(t, c.dir)
		assert.Less(t, chattest.Allocated(func() {
			_, err := template.Encode([]chat.Message{chattest.User("a")}, chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Parameters: c.schema}}})
			assert.ErrorIs(t, err, chat.ErrTooLong)
			assert.ErrorContains(t, err, c.want)
		}), 250<<20)
	}
}

func TestValuesAreCountedOverAllVariables(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "chat_template.jinja", "a")
	template := chattest.LoadTemplate(t, dir)
	encode := func(variables map[string]any) error {
		_, err := template.Encode([]chat.Message{chattest.User("a")}, chat.TemplateOptions{Variables: variables})
		return err
	}
	half := make([]int, 1<<17)
	assert.NoError(t, encode(map[string]any{"a": half, "b": strings.Repeat(`",[{\`, 1<<17)}))
	assert.ErrorIs(t, encode(map[string]any{"a": half, "b": half}), chat.ErrTooLong)
}

// Both formats repeat a call's name in each of its results.
func TestANameThatIsRepeatedWithoutEndIsRefused(t *testing.T) {
	call := chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{{ID: "a", Name: strings.Repeat("f", 1<<18)}}}
	messages := append([]chat.Message{chattest.User("a"), call}, slices.Repeat([]chat.Message{{Role: "tool", ToolCallID: "a"}}, 1<<10)...)
	for _, dir := range []string{chattest.Harmony(t), chattest.KimiWithTools(t)} {
		template := chattest.LoadTemplate(t, dir)
		assert.Less(t, chattest.Allocated(func() {
			_, err := template.EncodeContext(t.Context(), messages, chat.TemplateOptions{}, 1000)
			assert.ErrorIs(t, err, chat.ErrTooLong)
		}), 128<<20)
	}
}
