package chat_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

func speakerOf(t *testing.T, dir string) speaker {
	m := chattest.LoadModel(t, dir)
	return speaker{Model: m, vocabulary: grammar.NewVocabulary(m.Tokenizer, m.Tokenizer.EndTokens())}
}

func TestAContinuedAnswerBeginsWhereItsMessageEnds(t *testing.T) {
	hermes, spelled := newSpeaker(t, "hermes", "optional", false), newSpeaker(t, "hermes", "optional", true)
	fallback, llama := newSpeaker(t, "fallback", "optional", false), speakerOf(t, chattest.WithFormat(t, "formats", "llama"))
	const call, bare = `«{"name": "f", "arguments": {}}»`, `{"name": "f", "parameters": {}}`
	auto, none, required := chat.ToolsAuto, chat.ToolsNone, chat.ToolsRequired
	for _, c := range []struct {
		speaker
		mode                        chat.ToolMode
		thought, said               string // the open message
		written, reasoning, content string
		calls                       int
	}{
		{hermes, auto, "", "It", "\n⟨a⟩ b", "", "\n⟨a⟩ b", 0},
		{spelled, auto, "", "Write ⟨", " first⟩.", "", " first⟩.", 0},
		{hermes, auto, "", "It", " is.\n" + call, "", " is.", 1},
		{hermes, required, "", "It is.", call, "", "", 1},
		{hermes, auto, "Well", "", "\n\nso\n⟩\n\nYes", "\n\nso", "Yes", 0},
		{spelled, required, "Not ⟩", "", " yet⟩" + call, " yet", "", 1},
		{hermes, auto, "", "", "⟨\na⟩b", "a", "b", 0},
		{fallback, none, "", "1", " < 2", "", " < 2", 0},
		{llama, auto, "", "Write ", bare, "", bare, 0},
		{llama, auto, "", "Now ", "<|python_tag|>" + bare, "", "", 1},
		{llama, auto, "", "", bare, "", "", 1},
	} {
		opts := chat.TemplateOptions{ContinueFinalMessage: true, Tools: []chat.Tool{{Name: "f"}}, ToolChoice: chat.ToolChoice{Mode: c.mode}}
		r := c.Ask(t, opts, chat.Message{Role: "assistant", Reasoning: chattest.Expand(c.thought), Content: chattest.Expand(c.said)})
		constraint, err := c.Template.NewConstraint(t.Context(), r.Prompt, r.Messages, opts, nil)
		require.NoError(t, err)
		mask, err := c.vocabulary.NewMask(constraint.Grammar())
		require.NoError(t, err)
		ids, masked := c.encode(t, c.written)[0], constraint.NewParser()
		assert.True(t, acceptAll(mask, ids) && mayEnd(mask, c.Tokenizer.EndTokens()[0]), c.written)
		for _, got := range []chattest.Answer{r.Parse(t, ids), chattest.Join(t, ids, masked.Next, masked.Flush)} {
			assert.Equal(t, []any{c.reasoning, chattest.Expand(c.content), c.calls}, []any{got.Reasoning, got.Content, len(got.Calls)}, c.written)
		}
	}
}

func TestAContinuedAnswerKeepsItsFirstSpace(t *testing.T) {
	m := chattest.LoadModel(t, chattest.Fixture("llama2"))
	ids, err := m.Tokenizer.EncodeBare("cat")
	require.NoError(t, err)
	assert.Equal(t, "cat", m.Ask(t, chat.TemplateOptions{}).Parse(t, ids).Content)
	assert.Equal(t, " cat", m.Ask(t, chat.TemplateOptions{ContinueFinalMessage: true}, chat.Message{Role: "assistant", Content: "the"}).Parse(t, ids).Content)
}

func TestOnlyTheAssistantsReasoningIsContinued(t *testing.T) {
	messages := []chat.Message{chattest.User("a"), {Role: "user", Reasoning: "Well"}}
	_, err := newSpeaker(t, "hermes", "optional", false).Template.Encode(messages, chat.TemplateOptions{ContinueFinalMessage: true})
	require.ErrorContains(t, err, "not the assistant's")
}

func TestAGrammarGoesOnlyWithContentThatHasNotBegun(t *testing.T) {
	s, opts := newSpeaker(t, "hermes", "optional", false), chat.TemplateOptions{ContinueFinalMessage: true}
	constrain := func(last chat.Message) (*chat.Constraint, error) {
		r := s.Ask(t, opts, last)
		yes, err := grammar.Choice("yes")
		require.NoError(t, err)
		return s.Template.NewConstraint(t.Context(), r.Prompt, r.Messages, opts, yes)
	}
	_, err := constrain(chat.Message{Role: "assistant", Content: "y"})
	require.ErrorIs(t, err, errors.ErrUnsupported)

	constraint, err := constrain(chat.Message{Role: "assistant", Reasoning: "Well"})
	require.NoError(t, err)
	mask, err := s.vocabulary.NewMask(constraint.Grammar())
	require.NoError(t, err)
	assert.False(t, acceptAll(mask, s.encode(t, ", so⟩no")[0]))
	assert.True(t, acceptAll(mask, s.encode(t, ", so⟩yes")[0]))
}
