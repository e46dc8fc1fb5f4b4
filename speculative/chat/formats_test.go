package chat_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// Its raw strings can look like values that are, and are not, allowed in their place.
const mixedSchema = `{"type":"object","properties":{
	"si":{"type":["string","integer"],"minimum":10,"maxLength":4},"sn":{"enum":["null","1",true]},"line":{"type":"string","pattern":"^[a\\n]{2}$"}},
	"required":["si"],"additionalProperties":false}`

// formatMarkers are each format's markers, and other phrases that its calls have.
var formatMarkers = map[string][]string{
	"granite":      {"<|tool_call|>", "<tool_call>", "]"},
	"llama":        {"<|python_tag|>", `{"name": "`, `{"name": "note", "parameters": `, `now", "parameters"`, `{"type":"function","name":"`},
	"deepseek":     {"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "```"},
	"deepseek31":   {"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"},
	"mistral":      {"[TOOL_CALLS]", "]"},
	"mistral_args": {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"},
	"xml":          {"<tool_call>", "\n</parameter>\n", "</function>", "</tool_call>", "<function=", "<parameter=", "</parameter>", "5", "12", "null", "None"},
}

func formatSpeaker(t *testing.T, format, tokens, promptEnd string) speaker {
	dir := chattest.WithFormat(t, tokens, format)
	chattest.Write(t, dir, "chat_template.jinja", chattest.Read(t, dir, "chat_template.jinja")+promptEnd)
	s := speaker{Model: chattest.LoadModel(t, dir)}
	s.vocabulary = grammar.NewVocabulary(s.Tokenizer, s.Tokenizer.EndTokens())
	return s
}

// checkWritten requires that arguments are what the text has.
func checkWritten(t *testing.T, format, text, arguments, where string) {
	if format != "xml" {
		require.Contains(t, text, arguments, where)
		return
	}
	var members map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(arguments), &members), where)
	for name, value := range members {
		written := string(value)
		if value[0] == '"' && name != "n" {
			require.NoError(t, json.Unmarshal(value, &written))
		}
		has := func(value string) bool {
			return strings.Contains(text, "<parameter="+name+">\n"+value+"\n</parameter>")
		}
		python, isWord := map[string]string{"true": "True", "false": "False", "null": "None"}[string(value)]
		require.True(t, has(written) || isWord && has(python) || name == "n", where) // n may be any JSON
	}
}

func TestEachFormatsMaskLeadsOnlyToValidCalls(t *testing.T) {
	valid := map[string]func(string) error{
		"note": validator(t, noteSchema), "mcp:count": validator(t, countSchema), "now": validator(t, `{"maxProperties":0}`), "mixed": validator(t, mixedSchema),
	}
	isObject := validator(t, `{"type":"object"}`)
	all := slices.DeleteFunc(demands(t), func(d demand) bool { return d.opts.Tools == nil || d.opts.ToolChoice.Mode == chat.ToolsNone })
	walks := effort.Count(4, 300)
	for format, markers := range formatMarkers {
		t.Run(format, func(t *testing.T) {
			calls := map[string]int{}
			for i, s := range []speaker{
				formatSpeaker(t, format, "formats", ""), formatSpeaker(t, format, "smollm2", ""), formatSpeaker(t, format, "formats", "<think>"),
			} {
				phrases := s.encode(t, append(markers, "⟩", "\n", " ", "<", `"`, "}", `\"`, `"}}`, `", "`, `{"text":"`, "<|im_start|>")...)
				closers := s.encode(t, append(markers[1:2:2], "⟩", `"`, "}", "]", ">", "! ")...)
				for n, d := range all {
					d.opts.Tools = append(constrainedTools(), chat.Tool{Name: "mixed", Parameters: json.RawMessage(mixedSchema), Strict: new(true)})
					constraint, mask := s.constrain(t, d.opts, d.content)
					choice, random := d.opts.ToolChoice, rand.New(rand.NewPCG(uint64(i), uint64(n)))
					required := choice.Mode == chat.ToolsRequired || choice.Name != ""
					for range walks {
						ids := walk(t, mask, s.Tokenizer.EndTokens(), phrases, closers, random)
						text, parser := s.Tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids), constraint.NewParser()
						got := chattest.Join(t, ids, parser.Next, parser.Flush)
						where := fmt.Sprintf("speaker %d, %s: %q gave %q", i, d.name, text, got)
						if i == 2 && !required && d.content == nil && !strings.HasPrefix(text, got.Reasoning+"</think>") {
							continue // the reasoning may be open, and nothing holds a call there
						}
						require.True(t, !choice.OneCall && format != "llama" || len(got.Calls) <= 1, where)
						require.True(t, !required || len(got.Calls) > 0, where)
						for _, call := range got.Calls {
							calls[call.Name]++
							require.Contains(t, valid, call.Name, where)
							require.True(t, choice.Name == "" || choice.Name == call.Name, where)
							require.NoError(t, isObject(call.Arguments), where)
							checkWritten(t, format, text, call.Arguments, where)
							if required || call.Name != "mcp:count" {
								require.NoError(t, valid[call.Name](call.Arguments), where)
							}
						}
						switch {
						case d.content == nil && !required:
							require.NotContains(t, got.Content, markers[0], where)
						case len(got.Calls) > 0:
							require.Empty(t, got.Content, where)
						default:
							require.NoError(t, d.check(got.Content), where)
						}
					}
				}
			}
			assert.Len(t, calls, len(valid))
		})
	}
}

func TestWhatEachFormatsMaskTakes(t *testing.T) {
	const (
		xmlNote      = "<function=note>\n<parameter=text>\n%s\n</parameter>\n</function>\n</tool_call>"
		deepSeekNote = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>%s<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
	)
	anyJSON := grammar.AnyJSON()
	note, err := grammar.Schema([]byte(noteSchema))
	require.NoError(t, err)
	// want is the one call, or "content". It is empty if the mask refuses the text.
	for _, c := range []struct {
		format, text, want string
		content            *grammar.Grammar
	}{
		{"granite", `<tool_call>[{"name": "note", "arguments": {"text": "<tool_call>"}}]`, `note {"text": "<tool_call>"}`, nil},
		{"granite", `<tool_call>[{"name": "now", "arguments": {}, "label": "$var1"}]`, "now {}", nil},
		{"granite", `<|tool_call|>[{"name": "other", "arguments": {}}]`, "", nil},
		{"mistral", `[TOOL_CALLS] [{"name": "now", "arguments": {}, "id": "abcDEF123"}]`, "now {}", nil},
		{"mistral_args", `[TOOL_CALLS]note[ARGS]{"text": "a"}`, `note {"text": "a"}`, nil},
		{"deepseek", fmt.Sprintf(deepSeekNote, "function<｜tool▁sep｜>now\n```json\n{}\n```"), "now {}", nil},
		{"deepseek31", fmt.Sprintf(deepSeekNote, "now<｜tool▁sep｜>{}"), "now {}", nil},
		{"xml", "<tool_call>\n" + fmt.Sprintf(xmlNote, "12"), `note {"text": "12"}`, nil},
		{"xml", fmt.Sprintf(xmlNote, "</tool_call> </parameter>"), `note {"text": "</tool_call> </parameter>"}`, nil},
		{"xml", fmt.Sprintf(xmlNote, "a\n</parameter> b"), "", nil},
		{"xml", "<function=note>\n</function>\n</tool_call>", "", nil},
		{"llama", `{"name": "now", "parameters": {}}`, "now {}", nil},
		{"llama", "<|python_tag|>{\n  \"type\": \"function\",\n  \"name\": \"now\",\n  \"parameters\": {}\n}", "now {}", nil},
		{"llama", `{"name": "note", "parameters": {"text": 1}}`, "", nil},
		{"llama", `{"name": "now", "parameters": {}}; {"name": "now", "parameters": {}}`, "", nil},
		{"llama", `{"name": "notes", "parameters": 1}`, "content", nil},
		{"llama", `{"name": "note", "age": 3}`, "content", nil},
		{"llama", `<b>Hi</b> {"name": "note", "parameters": 1}`, "content", nil},
		{"llama", `{"name": "now", "parameters": {}}`, "now {}", note},
		{"llama", `{"text": "a"}`, "content", note},
		{"llama", `{"name": "note", "parameters": 1}`, "content", anyJSON},
		{"llama", `<|python_tag|>{"name": "now", "parameters": {}}`, "now {}", anyJSON},
	} {
		s := formatSpeaker(t, c.format, "formats", "")
		constraint, mask := s.constrain(t, chat.TemplateOptions{Tools: constrainedTools()}, c.content)
		ids := s.encode(t, c.text)[0]
		allowed := acceptAll(mask, ids) && mask.Accept(s.Tokenizer.EndTokens()[0])
		if !assert.Equal(t, c.want != "", allowed, c.text) || !allowed {
			continue
		}
		parser := constraint.NewParser()
		if got := chattest.Join(t, ids, parser.Next, parser.Flush); c.want == "content" {
			assert.Equal(t, chattest.Answer{Content: c.text}, got)
		} else {
			assert.Equal(t, []string{c.want}, got.CallTexts(), c.text)
			assert.Empty(t, got.Content, c.text)
		}
	}
}

func TestLlamaTakesManyToolsAndLeavesTextFree(t *testing.T) {
	var opts chat.TemplateOptions
	for i := range 128 {
		opts.Tools = append(opts.Tools, chat.Tool{Name: fmt.Sprintf("%x_%060d", i*2654435761, i)})
	}
	s := formatSpeaker(t, "llama", "formats", "")
	_, mask := s.constrain(t, opts, nil)
	require.True(t, acceptAll(mask, s.encode(t, "Hello")[0]))
	assert.True(t, mask.Loose())
}

func TestANameThatAFormatCannotWriteIsRefused(t *testing.T) {
	for format, tool := range map[string]chat.Tool{
		"deepseek":     {Name: "a{b"},
		"mistral_args": {Name: "a[b"},
		"xml":          {Name: "f", Parameters: json.RawMessage(`{"properties": {"a>b": {}}}`), Strict: new(true)},
	} {
		_, err := formatSpeaker(t, format, "formats", "").Template.NewConstraint(t.Context(), nil, nil, chat.TemplateOptions{Tools: []chat.Tool{tool}}, nil)
		assert.ErrorIs(t, err, errors.ErrUnsupported, format)
		assert.ErrorContains(t, err, `b", which cannot be written`, format)
	}
}
