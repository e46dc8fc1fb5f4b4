package chat_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

const (
	noteSchema  = `{"type":"object","properties":{"text":{"type":"string"},"tags":{"type":"array","items":{"enum":["a","b"]},"maxItems":2}},"required":["text"],"additionalProperties":false}`
	countSchema = `{"properties":{"n":{"type":"integer","minimum":1,"maximum":20}},"required":["n"],"additionalProperties":false}`
)

func constrainedTools() []chat.Tool {
	return []chat.Tool{
		{Name: "note", Parameters: json.RawMessage(noteSchema), Strict: new(true)},
		{Name: "mcp:count", Parameters: json.RawMessage(countSchema)},
		{Name: "now", Strict: new(true)},
	}
}

// A speaker is a model whose prompt leaves its reasoning open, off or optional.
type speaker struct {
	chattest.Model
	vocabulary         *grammar.Vocabulary
	family, reasoning  string
	opener             string
	spelled, untrained bool
}

func (s speaker) String() string {
	return fmt.Sprintf("%s, spelled %t, reasoning %s", s.family, s.spelled, s.reasoning)
}

func newSpeaker(t *testing.T, family, reasoning string, spelled bool) speaker {
	s := speaker{family: family, reasoning: reasoning, spelled: spelled, opener: "<tool_call>", untrained: family == "fallback"}
	tokens, source := "hermes", chattest.Read(t, chattest.Fixture("hermes"), "chat_template.jinja")
	switch family {
	case "kimi":
		tokens, s.opener = "kimi", "<|tool_call_begin|>"
		source = chattest.Read(t, chattest.Fixture("tools"), "kimi.jinja")
		source = source[:strings.LastIndex(source, "<think>")]
	case "fallback":
		source = "{# </think> #}" + chattest.Read(t, chattest.Fixture("smollm2"), "chat_template.jinja")
	}
	if spelled {
		tokens = "smollm2"
	}
	dir := chattest.CopyFixture(t, tokens)
	chattest.Write(t, dir, "chat_template.jinja", source+map[string]string{"open": "<think>", "off": "<think></think>"}[reasoning])
	s.Model = chattest.LoadModel(t, dir)
	s.vocabulary = grammar.NewVocabulary(s.Tokenizer, s.Tokenizer.EndTokens())
	return s
}

func (s speaker) constrain(t *testing.T, opts chat.TemplateOptions, content *grammar.Grammar) (*chat.Constraint, *grammar.Mask) {
	t.Helper()
	request := s.Ask(t, opts)
	constraint, err := s.Template.NewConstraint(t.Context(), request.Prompt, request.Messages, opts, content)
	require.NoError(t, err)
	mask, err := s.vocabulary.NewMask(constraint.Grammar())
	require.NoError(t, err)
	return constraint, mask
}

func (s speaker) encode(t *testing.T, texts ...string) (each [][]int) {
	for _, text := range texts {
		ids, err := s.Tokenizer.EncodeBare(chattest.Expand(text))
		require.NoError(t, err)
		each = append(each, ids)
	}
	return each
}

// acceptAll takes all of the tokens or none.
func acceptAll(mask *grammar.Mask, ids []int) bool {
	for i, id := range ids {
		if !mask.Accept(id) {
			mask.Rewind(i)
			return false
		}
	}
	return true
}

func mayEnd(mask *grammar.Mask, end int) bool {
	if !mask.Accept(end) {
		return false
	}
	mask.Rewind(1)
	return true
}

// walk returns a finished answer without its end token, and rewinds the mask. It mixes phrases with
// tokens drawn from all that are allowed. Once it is long enough, its phrases are the closers.
func walk(t *testing.T, mask *grammar.Mask, ends []int, phrases, closers [][]int, random *rand.Rand) (ids []int) {
	for step, steps := 0, random.IntN(60); step < steps || !mayEnd(mask, ends[0]); step++ {
		require.Less(t, step, 2000, "the answer does not end")
		if step == steps {
			phrases = closers
		}
		if first := random.IntN(len(phrases)); random.IntN(4) > 0 {
			order := slices.Concat(phrases[first:], phrases[:first])
			if i := slices.IndexFunc(order, func(p []int) bool { return acceptAll(mask, p) }); i >= 0 {
				ids = append(ids, order[i]...)
				continue
			}
		}
		words, err := mask.Allowed()
		require.NoError(t, err)
		var allowed []int
		for i, word := range words {
			for ; word != 0; word &= word - 1 {
				allowed = append(allowed, 64*i+bits.TrailingZeros64(word))
			}
		}
		require.NotEmpty(t, allowed)
		id := allowed[random.IntN(len(allowed))]
		if slices.Contains(ends, id) {
			break
		}
		require.True(t, mask.Accept(id))
		ids = append(ids, id)
	}
	mask.Rewind(len(ids))
	return ids
}

func validator(t *testing.T, schema string) func(text string) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("mem:///schema.json", document))
	compiled, err := compiler.Compile("mem:///schema.json")
	require.NoError(t, err)
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

// A demand is a request, with an independent check of its content if that has a grammar.
type demand struct {
	name    string
	opts    chat.TemplateOptions
	content *grammar.Grammar
	check   func(content string) error
}

func demands(t *testing.T) []demand {
	with := func(choice chat.ToolChoice) chat.TemplateOptions {
		return chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: choice}
	}
	note, err := grammar.Schema([]byte(noteSchema))
	require.NoError(t, err)
	isNote := validator(t, noteSchema)
	// This may begin or end with white space, and have any marker anywhere.
	const pattern = `[ -~\n]{0,40}![ \n]`
	loose, err := grammar.Regexp(pattern)
	require.NoError(t, err)
	whole := regexp.MustCompile(`^` + pattern + `$`)
	isLoose := func(content string) error {
		if !whole.MatchString(content) {
			return errors.New("it does not match")
		}
		return nil
	}
	return []demand{
		{name: "auto", opts: with(chat.ToolChoice{})},
		{name: "auto, one call", opts: with(chat.ToolChoice{OneCall: true})},
		{name: "none", opts: with(chat.ToolChoice{Mode: chat.ToolsNone})},
		{name: "required", opts: with(chat.ToolChoice{Mode: chat.ToolsRequired})},
		{name: "named, one call", opts: with(chat.ToolChoice{Name: "mcp:count", OneCall: true})},
		{"a schema", chat.TemplateOptions{}, note, isNote},
		{"a pattern", chat.TemplateOptions{}, loose, isLoose},
		{"calls or a schema", with(chat.ToolChoice{}), note, isNote},
		{"calls or a pattern", with(chat.ToolChoice{}), loose, isLoose},
		{"no calls, and a pattern", with(chat.ToolChoice{Mode: chat.ToolsNone}), loose, isLoose},
	}
}

func TestTheParserAgreesWithTheMaskOnRandomWalks(t *testing.T) {
	valid := map[string]func(string) error{
		"note": validator(t, noteSchema), "mcp:count": validator(t, countSchema), "now": validator(t, `{"maxProperties":0}`),
	}
	isObject, all := validator(t, `{"type":"object"}`), demands(t)
	walks := effort.Count(6, 300)
	for _, family := range []string{"kimi", "hermes", "fallback"} {
		calls := map[string]int{}
		for i, reasoning := range slices.Repeat([]string{"open", "off", "optional"}, 2) {
			s := newSpeaker(t, family, reasoning, i >= 3)
			phrases := s.encode(t, "⟨", "⟩", "«", "»", "⟦", "⟧", "⌈", "¦", "⌉", "\n", " ", "<", `"`, "}", `\"`, `"}}`, `", "`, `{"text":"`, "<|im_start|>")
			closers := s.encode(t, "⟩", "⟧", "¦", `"`, "}", "]", ":0", "! ")
			for n, d := range all {
				t.Run(s.String()+", "+d.name, func(t *testing.T) {
					constraint, mask := s.constrain(t, d.opts, d.content)
					choice, random := d.opts.ToolChoice, rand.New(rand.NewPCG(uint64(i), uint64(n)))
					required := choice.Mode == chat.ToolsRequired || choice.Name != ""

					for range walks {
						ids := walk(t, mask, s.Tokenizer.EndTokens(), phrases, closers, random)
						text, parser := s.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids), constraint.NewParser()
						got := chattest.Join(t, ids, parser.Next, parser.Flush)
						where := fmt.Sprintf("%q gave %q", text, got)

						calls[d.name] += len(got.Calls)
						require.True(t, !choice.OneCall && !s.untrained || len(got.Calls) <= 1, where)
						require.True(t, !required || len(got.Calls) > 0, where)
						for _, call := range got.Calls {
							require.Contains(t, valid, call.Name, where)
							require.True(t, choice.Name == "" || choice.Name == call.Name, where)
							require.Contains(t, text, call.Arguments, where)
							require.NoError(t, isObject(call.Arguments), where)
							if required || s.untrained || call.Name != "mcp:count" {
								require.NoError(t, valid[call.Name](call.Arguments), where)
							}
						}
						switch {
						case d.content == nil && !required:
							require.NotContains(t, got.Content, s.opener, where)
						case len(got.Calls) > 0:
							require.Empty(t, got.Content, where)
						default:
							require.NoError(t, d.check(got.Content), where)
							before, found := strings.CutSuffix(text, got.Content)
							require.True(t, found, where)
							require.Regexp(t, `^$|</think>\n{0,2}$`, before, where)
						}
					}
				})
			}
		}
		for _, d := range all {
			assert.Equal(t, len(d.opts.Tools) > 0 && d.opts.ToolChoice.Mode != chat.ToolsNone, calls[d.name] > 0, "%s, %s", family, d.name)
		}
	}
}

func TestWhatAConstrainedAnswerMaySay(t *testing.T) {
	const (
		now   = "«\n{\"name\": \"now\", \"arguments\": {}}\n»"
		wrong = `«{"name": "note", "arguments": {"text": 1}}»`
	)
	var (
		auto, one      = chat.ToolChoice{}, chat.ToolChoice{OneCall: true}
		none, required = chat.ToolChoice{Mode: chat.ToolsNone}, chat.ToolChoice{Mode: chat.ToolsRequired}
	)
	type answer struct {
		reasoning, content string
		calls              []string
	}
	quoting := `{"text": "}}»⟩⟨«"}`
	for _, spelled := range []bool{false, true} {
		s := newSpeaker(t, "hermes", "optional", spelled)
		for _, c := range []struct {
			choice        chat.ToolChoice
			pattern, text string
			want          *answer // nil if the mask refuses the text
		}{
			{auto, "", "Hi " + now + " bye", &answer{"", "Hi bye", []string{"now {}"}}},
			{auto, "", wrong, nil},
			{auto, "", `«{"name": "other", "arguments": {}}»`, nil},
			{auto, "", `«{"name": "mcp:count", "arguments": {"m": []}}»`, &answer{calls: []string{`mcp:count {"m": []}`}}},
			{auto, "", `«{"name": "note", "arguments": ` + quoting + `}»`, &answer{calls: []string{"note " + quoting}}},
			{auto, "", "⟨" + wrong + "⟩" + now, &answer{reasoning: wrong, calls: []string{"now {}"}}},
			{auto, "", "⟨a" + wrong, &answer{reasoning: "a", calls: []string{`note {"text": 1}`}}},
			{auto, "", `⟨a«{"name": "f", "arguments": {"b": "⟩"}}»`, &answer{reasoning: "a", calls: []string{`f {"b": "⟩"}`}}},
			{auto, "", `⟨«{"name": "f", "arguments": {"b": "⟩"}}` + now, &answer{reasoning: `«{"name": "f", "arguments": {"b": "⟩"}}`, calls: []string{"now {}"}}},
			{one, "", now + now, nil},
			{one, "", "⟨" + wrong + now, &answer{reasoning: wrong, calls: []string{"now {}"}}},
			{none, "", now, nil},
			{none, "", "⟨" + now, nil},
			{required, "", "Hi" + now, nil},
			{required, "", "⟨a", nil},
			{required, "", "⟨a⟩", nil},
			{required, "", "⟨a" + wrong, nil},
			{required, "", `«{"name": "mcp:count", "arguments": {"m": []}}»`, nil},
			{required, "", `«{"name": "mcp:count", "arguments": 1}»`, nil},
			{required, "", "⟨a" + now, &answer{reasoning: "a", calls: []string{"now {}"}}},
			{required, "a", "⟨\na\n⟩\n\n" + now + "\n" + now, &answer{reasoning: "a", calls: []string{"now {}", "now {}"}}},
			{required, "a", "a", nil},
			{auto, "a.*", "⟨b", nil},
			{auto, "a.*", "⟨b⟩\na«⟩ ", &answer{reasoning: "b", content: "a«⟩ "}},
			{auto, "a.*", now, &answer{calls: []string{"now {}"}}},
			{auto, `\s*a\s*`, "⟨b⟩\n\n\na\n", &answer{reasoning: "b", content: "\na\n"}},
			{auto, `\s*a\s*`, "\n a", &answer{content: "\n a"}},
			{auto, ".*", "«x", nil},
			{none, ".*", "⟨x", nil},
		} {
			var content *grammar.Grammar
			if c.pattern != "" {
				var err error
				content, err = grammar.Regexp(c.pattern)
				require.NoError(t, err)
			}
			constraint, mask := s.constrain(t, chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: c.choice}, content)
			ids, where := s.encode(t, c.text)[0], fmt.Sprintf("%+v, %q, spelled %t", c.choice, c.text, spelled)
			allowed := acceptAll(mask, ids) && mask.Accept(s.Tokenizer.EndTokens()[0])
			if assert.Equal(t, c.want != nil, allowed, where) && allowed {
				parser := constraint.NewParser()
				got := chattest.Join(t, ids, parser.Next, parser.Flush)
				assert.Equal(t, chattest.Expand(fmt.Sprintf("%q", *c.want)), fmt.Sprintf("%q", answer{got.Reasoning, got.Content, got.CallTexts()}), where)
			}
		}
	}
}

func TestACallThatIsCutOffIsNotContent(t *testing.T) {
	s := newSpeaker(t, "hermes", "off", true)
	constraint, _ := s.constrain(t, chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: chat.ToolChoice{Name: "now"}}, nil)
	ids := s.encode(t, `«{"name": "now", "arguments": {}}»`)[0]
	for n := range ids {
		parser := constraint.NewParser()
		assert.Empty(t, chattest.Join(t, ids[:n], parser.Next, parser.FlushTruncated).Content)
	}
}

func TestUnderNoneASpelledOpenerIsNotBegun(t *testing.T) {
	for _, spelled := range []bool{false, true} {
		s := newSpeaker(t, "hermes", "off", spelled)
		_, mask := s.constrain(t, chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: chat.ToolChoice{Mode: chat.ToolsNone}}, nil)
		assert.Equal(t, !spelled, acceptAll(mask, s.encode(t, "\n<tool")[0]))
		assert.True(t, acceptAll(mask, s.encode(t, "a <tool>")[0]))
	}
}

func TestWhatCannotBeConstrainedIsNamed(t *testing.T) {
	const unenforceable = `{"properties": {"a": {"type": "array", "unevaluatedItems": {"type": "string"}, "contains": {"type": "null"}, "maxContains": 2}}}`
	s := newSpeaker(t, "kimi", "off", false)
	tool := func(name, schema string, strict bool) []chat.Tool {
		return []chat.Tool{{Name: name, Parameters: json.RawMessage(schema), Strict: &strict}}
	}
	required := chat.ToolChoice{Mode: chat.ToolsRequired}
	for want, opts := range map[string]chat.TemplateOptions{
		`strict tool "f".*(unevaluatedItems|ontains)`:  {Tools: tool("f", unenforceable, true)},
		`strict tool "f", "type" must allow an object`: {Tools: tool("f", `{"type": "string"}`, true)},
		`"a\{b", which cannot be written`:              {Tools: tool("a{b", "", false)},
		`"a<\|b", which cannot be written`:             {Tools: tool("a<|b", "", false)},
		`"-", which cannot be written`:                 {Tools: tool("-", "", false)},
		`strict tool "f" shares its name`:              {Tools: append(tool("f", "", true), tool("f", "", false)...)},
		`strict tool "g" shares its name`:              {Tools: append(tool("g", "", false), tool("g", "", true)...)},
		`"g", which is not among the tools`:            {Tools: tool("f", "", false), ToolChoice: chat.ToolChoice{Name: "g"}},
		`names "f", but allows no call`:                {Tools: tool("f", "", false), ToolChoice: chat.ToolChoice{Mode: chat.ToolsNone, Name: "f"}},
		`there are no tools`:                           {ToolChoice: required},
		`unknown mode 3`:                               {ToolChoice: chat.ToolChoice{Mode: 3}},
	} {
		_, err := s.Template.NewConstraint(t.Context(), nil, nil, opts, nil)
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
	}

	_, mask := s.constrain(t, chat.TemplateOptions{Tools: tool("f", unenforceable, false), ToolChoice: required}, nil)
	assert.True(t, acceptAll(mask, s.encode(t, `⟦⌈functions.f:0¦{"a": 1}⌉⟧`)[0]), "a tool that is not strict takes any object then")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Template.NewConstraint(ended, nil, nil, chattest.WithTools, nil)
	assert.ErrorIs(t, err, context.Canceled)
	constraint, err := s.Template.NewConstraint(t.Context(), nil, nil, chat.TemplateOptions{}, nil)
	require.NoError(t, err)
	assert.Nil(t, constraint.Grammar())
}

func TestToolsStayInThePromptUnderNone(t *testing.T) {
	for _, family := range []string{"kimi", "hermes", "fallback"} {
		s := newSpeaker(t, family, "off", false)
		auto := s.Ask(t, chat.TemplateOptions{Tools: constrainedTools()})
		require.Contains(t, s.Tokenizer.Decode(auto.Prompt), "mcp:count")
		none := s.Ask(t, chat.TemplateOptions{Tools: constrainedTools(), ToolChoice: chat.ToolChoice{Mode: chat.ToolsNone}})
		advice := map[bool]string{true: "\n\nAnswer from what you know, without calling a function."}[s.untrained]
		before, after, _ := strings.Cut(s.Tokenizer.Decode(none.Prompt), advice)
		assert.Equal(t, s.Tokenizer.Decode(auto.Prompt), before+after)
		assert.Equal(t, s.untrained, !slices.Equal(auto.Prompt, none.Prompt))

		call := s.encode(t, `«{"name": "now", "arguments": {}}»⟦⌈functions.now:0¦{}⌉⟧`)[0]
		assert.Len(t, auto.Parse(t, call).Calls, 1)
		assert.Empty(t, none.Parse(t, call).Calls)
	}
}

func TestKimiCallsToolsWithOddNames(t *testing.T) {
	names := []string{"+", "*", "<", "a<b>", "<think>", "a b", "天气", "x:1", "x:1"}
	var opts chat.TemplateOptions
	for _, name := range names {
		opts.Tools = append(opts.Tools, chat.Tool{Name: name})
	}
	for _, spelled := range []bool{false, true} {
		s := newSpeaker(t, "kimi", "off", spelled)
		for _, name := range names {
			constraint, mask := s.constrain(t, opts, nil)
			// The name is cut, so that it is spelled and is no marker.
			pieces := s.encode(t, strings.SplitAfter("⟦⌈functions."+name, "<")...)
			ids, parser := slices.Concat(append(pieces, s.encode(t, ":0¦{}⌉⟧")...)...), constraint.NewParser()
			require.True(t, acceptAll(mask, ids), name)
			assert.Equal(t, []string{name + " {}"}, chattest.Join(t, ids, parser.Next, parser.Flush).CallTexts())
		}
	}
}

func TestArgumentsAreAnObjectBesideAnOldDraftsReference(t *testing.T) {
	s := newSpeaker(t, "kimi", "off", false)
	const rest = `"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a", "definitions": {"a": {"required": ["n"]}}}`
	for _, schema := range []string{`{` + rest, `{"type": "object", ` + rest, `{"allOf": [{}], ` + rest} {
		_, mask := s.constrain(t, chat.TemplateOptions{Tools: []chat.Tool{{Name: "f", Parameters: json.RawMessage(schema), Strict: new(true)}}}, nil)
		for arguments, want := range map[string]bool{`{"n": 1}`: true, `{}`: false, `"n"`: false} {
			ids := s.encode(t, "⟦⌈functions.f:0¦"+arguments+"⌉⟧")[0]
			got := acceptAll(mask, ids)
			assert.Equal(t, want, got, "%s for %s", arguments, schema)
			mask.Rewind(len(ids))
		}
	}
}

func TestWhatToolsShareCountsOnce(t *testing.T) {
	const schema = `{"properties": {"at": {"type": "string", "format": "date-time"}, "link": {"type": "string", "format": "uri"}}}`
	var opts chat.TemplateOptions
	for i := range 600 {
		opts.Tools = append(opts.Tools, chat.Tool{Name: fmt.Sprint("f", i), Parameters: json.RawMessage(schema), Strict: new(true)})
	}
	_, err := newSpeaker(t, "kimi", "off", false).Template.NewConstraint(t.Context(), nil, nil, opts, nil)
	require.NoError(t, err)
}
