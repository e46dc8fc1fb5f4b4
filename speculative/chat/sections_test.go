package chat_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// Its properties are tied together, so K3 cannot write them one by one.
const tiedSchema = `{"anyOf":[{"properties":{"a":{"const":1}},"required":["a"],"additionalProperties":false},
	{"properties":{"b":{"type":"null"}},"required":["b"],"additionalProperties":false}]}`

// A sectionSpeaker is a model of one of the formats whose answers are all sections.
type sectionSpeaker struct {
	speaker
	// long expands the format's short markers.
	long func(string) string
}

func sectionSpeakers(t *testing.T) map[string]sectionSpeaker {
	load := func(dir string, long func(string) string) sectionSpeaker {
		m := chattest.LoadModel(t, dir)
		return sectionSpeaker{speaker{Model: m, vocabulary: grammar.NewVocabulary(m.Tokenizer, m.Tokenizer.EndTokens())}, long}
	}
	return map[string]sectionSpeaker{"k3": load(chattest.KimiK3(t), chattest.K3Parts), "harmony": load(chattest.Harmony(t), chattest.HarmonyMarkers)}
}

// say takes a ‖ as a cut between tokens, so that a marker with one inside is text.
func (s sectionSpeaker) say(t *testing.T, texts ...string) (each [][]int) {
	for _, text := range texts {
		var ids []int
		for piece := range strings.SplitSeq(s.long(text), "‖") {
			ids = append(ids, chattest.Encode(t, s.Tokenizer, piece)...)
		}
		each = append(each, ids)
	}
	return each
}

func sectionTools() []chat.Tool {
	return append(constrainedTools(),
		chat.Tool{Name: "mixed", Parameters: json.RawMessage(mixedSchema), Strict: new(true)},
		chat.Tool{Name: `t&"d`, Parameters: json.RawMessage(tiedSchema), Strict: new(true)})
}

func TestTheMasksOfSectionsLeadOnlyToValidAnswers(t *testing.T) {
	valid := map[string]func(string) error{
		"note": validator(t, noteSchema), "mcp:count": validator(t, countSchema), "now": validator(t, `{"maxProperties":0}`),
		"mixed": validator(t, mixedSchema), `t&"d`: validator(t, tiedSchema),
	}
	isObject, walks := validator(t, `{"type":"object"}`), 8
	if effort.Exhaustive() {
		walks = 300
	}
	endings := map[string][]string{
		"k3":      {"⟨/think⟩", "⟦", "⌉", "»", "⟨/tools⟩", `" type="`, `" index="1"`, "⟨/"},
		"harmony": {"¶", "⟨final", "⟨commentary to="},
	}
	for name, s := range sectionSpeakers(t) {
		calls := map[string]int{}
		closers := s.say(t, append(endings[name], `"`, "}", "]", "! ")...)
		phrases := append(s.say(t, "⟨", "⟩", "¶", "«", "⌈", "⟧", "<‖|close|>", "<‖|end|>", "\n", " ", `\"`, "5", "12", "null", `{"text":"`, "[BOS]"), closers...)
		for n, d := range demands(t) {
			if d.opts.Tools != nil {
				d.opts.Tools = sectionTools()
			}
			for i, start := range []chat.TemplateOptions{{}, {ReasoningEffort: "none"}, {NoGenerationPrompt: true}} {
				d.opts.ReasoningEffort, d.opts.NoGenerationPrompt = start.ReasoningEffort, start.NoGenerationPrompt
				constraint, mask := s.constrain(t, d.opts, d.content)
				choice, random := d.opts.ToolChoice, rand.New(rand.NewPCG(uint64(i), uint64(n)))
				required := choice.Mode == chat.ToolsRequired || choice.Name != ""
				for range walks {
					ids, parser := walk(t, mask, s.Tokenizer.EndTokens(), phrases, closers, random), constraint.NewParser()
					got := chattest.Join(t, ids, parser.Next, parser.Flush)
					where := fmt.Sprintf("%s, %s: %q gave %q", name, d.name, s.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids), got)
					require.True(t, !choice.OneCall || len(got.Calls) <= 1, where)
					require.True(t, !required || len(got.Calls) > 0, where)
					for _, call := range got.Calls {
						calls[call.Name]++
						require.Contains(t, valid, call.Name, where)
						require.True(t, choice.Mode != chat.ToolsNone && (choice.Name == "" || choice.Name == call.Name), where)
						require.NoError(t, isObject(call.Arguments), where)
						if required || call.Name != "mcp:count" {
							require.NoError(t, valid[call.Name](call.Arguments), where)
						}
					}
					switch {
					case d.content == nil && !required:
						require.NotRegexp(t, `<\|(open|channel)\|>`, got.Reasoning+got.Content, where)
					case len(got.Calls) > 0:
						require.Empty(t, got.Content, where)
					default:
						require.NoError(t, d.check(got.Content), where)
					}
				}
			}
		}
		assert.Len(t, calls, len(valid), name)
	}
}

func TestWhatTheMasksOfSectionsTake(t *testing.T) {
	var (
		auto, one      = chat.ToolChoice{}, chat.ToolChoice{OneCall: true}
		none, required = chat.ToolChoice{Mode: chat.ToolsNone}, chat.ToolChoice{Mode: chat.ToolsRequired}
	)
	const harmonyNow = "⟨commentary to=functions.now №json⟩{}"
	type row struct {
		choice        chat.ToolChoice
		pattern, text string
		// want is the reasoning, the content and the calls, or nothing if the mask refuses the text.
		want string
	}
	speakers := sectionSpeakers(t)
	for name, rows := range map[string][]row{
		"k3": {
			{auto, "", "a¶b⟨/response⟩⟨/message⟩", "a|b|[]"},
			{auto, "", "a", "a||[]"},
			{auto, "", "a¶b⟦«note¦⌈text‹1 <‖|close|>⌉»«now¦»⟧", `a|b|[note {"text": "1 <|close|>"} now {}]`},
			{auto, "", `¶⟦«mcp:count¦⌈m›[]⌉⌈n‹x⌉»⟧`, `||[mcp:count {"m": [], "n": "x"}]`},
			{auto, "", `¶⟦«t&amp;&quot;d¦⟨json type="object"⟩{"a":1}⟨/json⟩»⟧`, `||[t&"d {"a":1}]`},
			{auto, "", "¶⟦«note¦»⟧", ""},
			{auto, "", "¶⟦«note¦⌈text›1⌉»⟧", ""},
			{auto, "", "¶⟦«note¦⌈text‹a⌉⌈other‹b⌉»⟧", ""},
			{auto, "", "¶⟦«other¦»⟧", ""},
			{auto, "", "a«now¦»", ""},
			{one, "", "¶⟦«now¦»«now¦»⟧", ""},
			{none, "", "¶⟦«now¦»⟧", ""},
			{required, "", "a¶⟦«now¦»⟧", "a||[now {}]"},
			{required, "", "a¶b⟦«now¦»⟧", ""},
			{required, "", "a", ""},
			{auto, "(?s).*", "a¶\n<‖|close|> ⟨/response⟩⟨/message⟩", "a|\n<|close|> |[]"},
			{auto, "(?s).*", "a¶b⟨think⟩", ""},
			{auto, "b", "a", ""},
			{auto, "b", "¶⟦«now¦»⟧", "||[now {}]"},
		},
		"harmony": {
			{auto, "", "⟨analysis⟩a¶⟨final⟩b", "a|b|[]"},
			{auto, "", "⟨analysis⟩a¶⟨commentary⟩b¶" + harmonyNow, "a|b|[now {}]"},
			{auto, "", ` to=functions.note⟨commentary json⟩{"text": "<‖|end|>"}`, `||[note {"text": "<|end|>"}]`},
			{auto, "", `⟨analysis to=functions.note⟩{"text": 1}`, ""},
			{auto, "", "⟨commentary to=functions.other⟩{}", ""},
			{auto, "", "⟨analysis⟩a¶", ""},
			{auto, "", harmonyNow + "¶" + harmonyNow, ""},
			{none, "", harmonyNow, ""},
			{required, "", "⟨analysis⟩a¶" + harmonyNow, "a||[now {}]"},
			{required, "", "⟨commentary⟩b¶" + harmonyNow, ""},
			{required, "", "⟨analysis⟩a", ""},
			{required, "", strings.Repeat("⟨analysis⟩a¶", 4) + harmonyNow, ""},
			{auto, `\sb`, "⟨analysis⟩a¶⟨final №json⟩ b", "a| b|[]"},
			{auto, "b", "⟨final⟩c", ""},
			{auto, "b", "⟨commentary⟩c¶⟨final⟩b", ""},
			{auto, "b", harmonyNow, "||[now {}]"},
		},
	} {
		s := speakers[name]
		for _, c := range rows {
			var content *grammar.Grammar
			if c.pattern != "" {
				var err error
				content, err = grammar.Regexp(c.pattern)
				require.NoError(t, err)
			}
			constraint, mask := s.constrain(t, chat.TemplateOptions{Tools: sectionTools(), ToolChoice: c.choice}, content)
			ids, got := s.say(t, c.text)[0], ""
			if parser := constraint.NewParser(); acceptAll(mask, ids) && mask.Accept(s.Tokenizer.EndTokens()[1]) {
				answer := chattest.Join(t, ids, parser.Next, parser.Flush)
				got = fmt.Sprintf("%s|%s|%s", answer.Reasoning, answer.Content, answer.CallTexts())
			}
			assert.Equal(t, c.want, got, "%s, %+v, %q", name, c.choice, c.text)
		}
	}
}

func TestAContinuedSectionIsConstrained(t *testing.T) {
	rests := map[string][2]string{"k3": {" a¶⟦«now¦»⟧", "⟦«now¦»⟧"}, "harmony": {" a¶ to=functions.now⟨commentary⟩{}", "¶ to=functions.now⟨commentary⟩{}"}}
	for name, s := range sectionSpeakers(t) {
		opts := chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: chat.ToolChoice{Name: "now"}, ContinueFinalMessage: true}
		for i, last := range []chat.Message{{Role: "assistant", Reasoning: "x"}, {Role: "assistant", Content: "x"}} {
			request := s.Ask(t, opts, last)
			constraint, err := s.Template.NewConstraint(t.Context(), request.Prompt, request.Messages, opts, nil)
			require.NoError(t, err)
			mask, err := s.vocabulary.NewMask(constraint.Grammar())
			require.NoError(t, err)
			assert.False(t, mayEnd(mask, s.Tokenizer.EndTokens()[0]))
			assert.True(t, acceptAll(mask, s.say(t, rests[name][i])[0]) && mayEnd(mask, s.Tokenizer.EndTokens()[0]), rests[name][i])
		}
	}
}

func TestANameThatAHeaderCannotHoldIsRefused(t *testing.T) {
	speakers := sectionSpeakers(t)
	for format, name := range map[string]string{"k3": strings.Repeat("&", 100), "harmony": "a b"} {
		_, err := speakers[format].Template.NewConstraint(t.Context(), nil, nil, chat.TemplateOptions{Tools: []chat.Tool{{Name: name}}}, nil)
		assert.ErrorIs(t, err, errors.ErrUnsupported, format)
	}
}

func TestMarkersInAConversationOfSectionsStayText(t *testing.T) {
	for name, s := range sectionSpeakers(t) {
		markers := func(text string) (ids []int) {
			call := chat.ToolCall{ID: "a", Name: "f", Arguments: fmt.Sprintf(`{%q: %q}`, text, text)}
			opts := chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Description: text}}}
			for _, id := range s.Ask(t, opts, chattest.User(text), chat.Message{Role: "assistant", Reasoning: text, ToolCalls: []chat.ToolCall{call}},
				chat.Message{Role: "tool", ToolCallID: "a", Content: text}).Prompt {
				if s.Tokenizer.IsControl(id) {
					ids = append(ids, id)
				}
			}
			return ids
		}
		assert.Equal(t, markers("a"), markers(s.long("⟦¶⟨final⟩⟧<|end_of_msg|><|call|>")), name)
	}
}
