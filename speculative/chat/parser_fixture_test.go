package chat_test

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

var withTools = chat.TemplateOptions{Tools: []chat.Tool{{Name: "f"}, {Name: "g"}, {Name: "mcp:time"}}}

// kimiWithTools returns the tiny Kimi, whose config names only one of the five tool markers, with
// a template for tools.
func kimiWithTools(t testing.TB) string {
	t.Helper()
	dir := copyFixture(t, "kimi")
	write(t, dir, "chat_template.jinja", read(t, fixture("tools"), "kimi.jinja"))
	return dir
}

type model struct {
	tokenizer *chat.Tokenizer
	template  *chat.Template
}

func loadModel(t testing.TB, dir string) model {
	t.Helper()
	tokenizer := loadTokenizer(t, dir)
	template, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	return model{tokenizer, template}
}

// A request is all that a parser starts from.
type request struct {
	model
	prompt   []int
	messages []chat.Message
	opts     chat.TemplateOptions
	// truncated ends the answer as a token limit does.
	truncated bool
}

func (m model) ask(t testing.TB, opts chat.TemplateOptions, history ...chat.Message) request {
	t.Helper()
	messages := append([]chat.Message{user("a")}, history...)
	prompt, err := m.template.Encode(messages, opts)
	require.NoError(t, err)
	return request{model: m, prompt: prompt, messages: messages, opts: opts}
}

type answer struct {
	Reasoning, Content string
	Calls              []chat.ToolCall
}

// calls returns each call as its name, a space and its arguments.
func (a answer) calls() (calls []string) {
	for _, call := range a.Calls {
		calls = append(calls, call.Name+" "+call.Arguments)
	}
	return calls
}

func (a answer) text() string {
	text := a.Reasoning + a.Content
	for _, call := range a.Calls {
		text += call.Name + call.Arguments
	}
	return text
}

// parse joins what a parser makes of ids, and checks the contract of every delta.
func (r request) parse(t testing.TB, ids []int) (a answer) {
	add := func(out chat.Output) {
		a.Reasoning, a.Content = a.Reasoning+out.Reasoning, a.Content+out.Content
		sound := utf8.ValidString(out.Reasoning) && utf8.ValidString(out.Content)
		for _, delta := range out.ToolCalls {
			if delta.Index == len(a.Calls) {
				sound = sound && delta.ID != "" && delta.Name != "" && utf8.ValidString(delta.Name)
				a.Calls = append(a.Calls, chat.ToolCall{ID: delta.ID, Name: delta.Name})
			} else {
				sound = sound && delta.ID == "" && delta.Name == "" && delta.Arguments != ""
			}
			sound = sound && delta.Index == len(a.Calls)-1 && utf8.ValidString(delta.Arguments)
			a.Calls[len(a.Calls)-1].Arguments += delta.Arguments
		}
		if !sound {
			t.Fatalf("unsound output %#v", out)
		}
	}
	parser := r.template.NewParser(r.prompt, r.messages, r.opts)
	for _, id := range ids {
		add(parser.Next(id))
	}
	if r.truncated {
		add(parser.FlushTruncated())
	} else {
		add(parser.Flush())
	}
	return a
}

// The tests write markers short.
var (
	shortMarkers = []string{
		"⟨", "<think>", "⟩", "</think>", "«", "<tool_call>", "»", "</tool_call>",
		"⟦", "<|tool_calls_section_begin|>", "⟧", "<|tool_calls_section_end|>",
		"⌈", "<|tool_call_begin|>", "¦", "<|tool_call_argument_begin|>", "⌉", "<|tool_call_end|>",
	}
	expand = strings.NewReplacer(shortMarkers...).Replace
)

// A format is a request to a model whose markers are tokens, or are spelled in other tokens.
type format struct {
	request
	spelled bool
}

func loadFormats(t testing.TB, family string, opts chat.TemplateOptions) []format {
	t.Helper()
	tokens, source := fixture("hermes"), read(t, fixture("hermes"), "chat_template.jinja")
	if family == "kimi" {
		tokens, source = kimiWithTools(t), read(t, fixture("tools"), "kimi.jinja")
	}
	spelled := copyFixture(t, "smollm2")
	write(t, spelled, "chat_template.jinja", source)
	return []format{{loadModel(t, tokens).ask(t, opts), false}, {loadModel(t, spelled).ask(t, opts), true}}
}

// tokenize cuts a stream of short markers and text at each byte where cut is true, and at each marker
// that is a token. It returns the request on a vocabulary made for those pieces.
func (f format) tokenize(stream string, cut func(at int) bool) (request, []int) {
	text := expand(stream)
	var pieces []string
	var ids []int
	start := 0
	endPiece := func(end int) {
		if end > start {
			ids, pieces = append(ids, f.tokenizer.Vocabulary()+len(pieces)), append(pieces, text[start:end])
		}
		start = end
	}
	for at := 0; at < len(text); at++ {
		if id, length := f.tokenizer.MarkerAt(text[at:]); length > 0 && !f.spelled {
			endPiece(at)
			ids, start, at = append(ids, id), at+length, at+length-1
		} else if cut(at) {
			endPiece(at)
		}
	}
	endPiece(len(text))
	f.template = f.template.WithPieces(pieces)
	return f.request, ids
}

func (f format) parseCut(t testing.TB, stream string, cut func(at int) bool) answer {
	r, ids := f.tokenize(stream, cut)
	return r.parse(t, ids)
}

// sentSoFar returns what has left the parser before any flush.
func (f format) sentSoFar(stream string) (reasoning, content, arguments string) {
	r, ids := f.tokenize(stream, func(int) bool { return true })
	parser := r.template.NewParser(r.prompt, r.messages, r.opts)
	for _, id := range ids {
		out := parser.Next(id)
		reasoning, content = reasoning+out.Reasoning, content+out.Content
		for _, delta := range out.ToolCalls {
			arguments += delta.Arguments
		}
	}
	return reasoning, content, arguments
}

func (f format) parseWhole(t testing.TB, stream string) answer {
	return f.parseCut(t, stream, func(int) bool { return false })
}

// parseEverySplit requires one answer whether the stream is whole, in bytes, in pieces of any one
// length, or cut once anywhere.
func (f format) parseEverySplit(t testing.TB, stream string) answer {
	t.Helper()
	whole := f.parseWhole(t, stream)
	for n := 1; n < len(expand(stream)); n++ {
		for _, cut := range []func(int) bool{func(at int) bool { return at == n }, func(at int) bool { return at%n == 0 }} {
			if got := f.parseCut(t, stream, cut); !reflect.DeepEqual(got, whole) {
				t.Fatalf("%q, cut at %d, spelled %t:\n got %q\nwant %q", stream, n, f.spelled, got, whole)
			}
		}
	}
	return whole
}
