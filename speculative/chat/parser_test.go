package chat_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestAMessageCannotOpenTheReasoning(t *testing.T) {
	dir := chattest.CopyFixture(t, "hermes")
	chattest.Write(t, dir, "chat_template.jinja", "<think></think>{{ messages[-1].content }}")
	m := chattest.LoadModel(t, dir)
	assert.Equal(t, chattest.Answer{Content: "a"}, m.Ask(t, chat.TemplateOptions{}, chattest.User("<think>")).Parse(t, chattest.Encode(t, m.Tokenizer, "a")))
}

func TestAModelWithoutReasoningKeepsItsText(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("smollm2"))
	const text = "\n<think>a</think><tool_call> "
	assert.Equal(t, chattest.Answer{Content: text}, m.Ask(t, chat.TemplateOptions{}).Parse(t, chattest.Encode(t, m.Tokenizer, text)))
}

func TestCallIDsAreNewToTheConversation(t *testing.T) {
	ids := func(r chattest.Request, stream string) (ids []string) {
		for _, call := range r.Parse(t, chattest.Encode(t, r.Tokenizer, chattest.Expand(stream))).Calls {
			ids = append(ids, call.ID)
		}
		return ids
	}
	kimi := chattest.LoadModel(t, chattest.KimiWithTools(t)).Ask(t, chattest.WithTools, chattest.Exchange([]string{"a", "functions.f:1"})...)
	assert.Equal(t, []string{"functions.f:2", "functions.g:9", "functions.g:4", "functions.f:5"},
		ids(kimi, "⌈functions.f:0¦⌉⌈functions.g:9¦⌉⌈functions.g:9¦⌉⌈f¦⌉"))
	assert.Equal(t, []string{"functions.f:2"}, ids(kimi, "⌈functions.f:2¦⌉⟩⌈functions.f:2¦⌉"), "a draft takes no id")

	const two = `«{"name": "f"}»«{"name": "f"}»`
	hermes := chattest.LoadModel(t, chattest.Fixture("hermes")).Ask(t, chattest.WithTools)
	first := ids(hermes, two)
	require.Len(t, first, 2)
	assert.NotEqual(t, first[0], first[1])
	assert.Equal(t, first, ids(hermes, two), "the same request")
	assert.NotContains(t, ids(hermes.Ask(t, chattest.WithTools, chattest.User("b")), two), first[0])
	hermes.Messages = chattest.Exchange(first)
	assert.NotContains(t, ids(hermes, two), first[1])
}

// A client sends the parsed answer back. The next prompt must then repeat what the model wrote, or
// its cache could not be reused.
func checkAnswerRoundTrip(t *testing.T, dir, stream string) {
	r := chattest.LoadModel(t, dir).Ask(t, chattest.WithTools)
	got := r.Parse(t, chattest.Encode(t, r.Tokenizer, chattest.Expand(stream)))
	require.Len(t, got.Calls, 2)
	next := r.Ask(t, chattest.WithTools, chat.Message{Role: "assistant", Reasoning: got.Reasoning, Content: got.Content, ToolCalls: got.Calls})
	want := r.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(r.Prompt) + chattest.Expand(stream) + "<|im_end|>"
	text := r.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(next.Prompt)
	assert.Equal(t, want, text[:min(len(text), len(want))])
}

const kimiCalls = `Hi.⟦⌈functions.f:0¦{"a": "é"}⌉⌈functions.g:1¦{}⌉⟧`

func TestAnswersRoundTripThroughTheTemplate(t *testing.T) {
	checkAnswerRoundTrip(t, chattest.KimiWithTools(t), "Hm.\n⟩"+kimiCalls)
	checkAnswerRoundTrip(t, chattest.Fixture("hermes"),
		"⟨\nHm.\n⟩\n\nHi.\n«\n{\"name\": \"f\", \"arguments\": {\"a\": \"é\"}}\n»\n«\n{\"name\": \"g\", \"arguments\": {}}\n»")
}

func TestPublishedKimiAnswersRoundTrip(t *testing.T) {
	dir := chattest.PublishedKimi(t)
	for name, reasoning := range map[string]string{"K2-Instruct": "", "Linear-48B-A3B-Instruct": "", "K2.5": "Hm.\n⟩", "K2.6": "Hm.\n⟩"} {
		chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, "moonshotai--Kimi-"+name+".jinja"))
		t.Run(name, func(t *testing.T) { checkAnswerRoundTrip(t, dir, reasoning+kimiCalls) })
	}
}

func TestPublishedKimiCallsToolsWithoutTheirNames(t *testing.T) {
	dir, want := chattest.PublishedKimi(t), chattest.ReadToolsExpected(t)
	chattest.Write(t, dir, "tokenizer_config.json", `{"added_tokens_decoder": {"163585": {"content": "[EOS]", "special": true}}}`)
	for name, opening := range map[string][]int{
		"moonshotai--Kimi-Linear-48B-A3B-Instruct.jinja": nil,
		"moonshotai--Kimi-K2.5.jinja":                    {163607},
	} {
		chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, name))
		chattest.CheckToolPrompts(t, dir, want.Conversations, want.Published[name])

		m := chattest.LoadModel(t, dir)
		ids := append(append(opening, 163595, 163597), chattest.Encode(t, m.Tokenizer, "functions.f:0")...)
		ids = append(append(append(ids, 163598), chattest.Encode(t, m.Tokenizer, `{"a": 1}`)...), 163599, 163596)
		assert.Equal(t, chattest.Answer{Calls: []chat.ToolCall{{ID: "functions.f:0", Name: "f", Arguments: `{"a": 1}`}}},
			m.Ask(t, chattest.WithTools).Parse(t, ids), name)
	}
}

func TestNewParserDoesNotCopyTheConversation(t *testing.T) {
	for _, dir := range []string{chattest.KimiWithTools(t), chattest.Fixture("hermes")} {
		r := chattest.LoadModel(t, dir).Ask(t, chattest.WithTools)
		prompt := append(make([]int, 100_000), r.Prompt...)
		messages := slices.Repeat(chattest.Exchange([]string{"a"}), 10_000)
		var parser *chat.Parser
		assert.Less(t, chattest.Allocated(func() { parser = r.Template.NewParser(prompt, messages, r.Options) }), 16<<10, dir)
		assert.Zero(t, parser.Flush())
	}
}

func TestOnlyFlushConfirmsACallThatProseFollows(t *testing.T) {
	const stream = "a⌈f:0¦{}⌉ but"
	r := chattest.LoadModel(t, chattest.KimiWithTools(t)).Ask(t, chattest.WithTools)
	ids := chattest.Encode(t, r.Tokenizer, chattest.Expand(stream))
	assert.Equal(t, []string{"f {}"}, r.Parse(t, ids).CallTexts())

	parser := r.Template.NewParser(r.Prompt, r.Messages, r.Options)
	assert.Equal(t, chattest.Answer{Reasoning: chattest.Expand(stream)}, chattest.Join(t, ids, parser.Next, parser.FlushTruncated))
}
