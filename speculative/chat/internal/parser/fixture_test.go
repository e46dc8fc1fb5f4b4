package parser_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/chat/internal/template"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// A format is a request to a model whose markers are tokens, or are spelled in other tokens.
type format struct {
	tokenizer *tokenizer.Tokenizer
	markers   map[string]int
	syntax    parser.Syntax
	request   parser.Request
	spelled   bool
	// truncated ends the answer as a token limit does.
	truncated bool
	// spells drops each ‖, so that a marker with one inside is text.
	spells bool
}

func loadFormat(t testing.TB, dir string, opts chat.TemplateOptions, spelled bool) format {
	t.Helper()
	tokens, err := tokenizer.Load(dir)
	require.NoError(t, err)
	loaded, err := template.Load(dir, tokens)
	require.NoError(t, err)
	f := format{tokenizer: tokens, markers: map[string]int{}, syntax: loaded.Answers(true), spelled: spelled}
	f.request = parser.Request{Prompt: chattest.LoadModel(t, dir).Ask(t, opts).Prompt, History: func() []message.Message { return nil }}
	for _, tool := range opts.Tools {
		f.request.Tools = append(f.request.Tools, message.Tool(tool))
	}
	for _, piece := range tokens.Pieces {
		if id, found := tokens.MarkerID(piece.Bytes); found {
			f.markers[piece.Bytes] = id
		}
	}
	tokens.Pieces = slices.Grow(tokens.Pieces, 1000) // so that tokenize seldom copies them
	return f
}

func loadFormats(t testing.TB, family string, opts chat.TemplateOptions) []format {
	t.Helper()
	tokens, source := chattest.Fixture("hermes"), chattest.Read(t, chattest.Fixture("hermes"), "chat_template.jinja")
	switch family {
	case "kimi":
		tokens, source = chattest.KimiWithTools(t), chattest.Read(t, chattest.Fixture("tools"), "kimi.jinja")
	case "qwen3_5":
		tokens, source = chattest.CopyFixture(t, "histories"), chattest.Read(t, chattest.Fixture("histories"), "qwen3_5.jinja")
		chattest.Write(t, tokens, "chat_template.jinja", source)
	}
	spelled := chattest.CopyFixture(t, "smollm2")
	chattest.Write(t, spelled, "chat_template.jinja", source)
	return []format{loadFormat(t, tokens, opts, false), loadFormat(t, spelled, opts, true)}
}

// markerAt returns the marker that text begins with. Its length is zero if there is none.
func (f *format) markerAt(text string) (id, length int) {
	if f.spelled || text[0] != '<' && text[0] != '[' {
		return 0, 0
	}
	length = strings.IndexAny(text, ">]") + 1
	if id, found := f.markers[text[:length]]; found {
		return id, length
	}
	return 0, 0
}

// tokenize cuts text at each byte where cut is true, and at each marker that is a token. It returns
// a parser on a vocabulary made for those pieces, which lasts until the next call.
func (f format) tokenize(text string, cut func(at int) bool) (*parser.Parser, []int) {
	tokens, ids, start := *f.tokenizer, make([]int, 0, len(text)), 0
	endPiece := func(end int) {
		if end > start {
			ids, tokens.Pieces = append(ids, len(tokens.Pieces)), append(tokens.Pieces, tokenizer.Piece{Bytes: text[start:end]})
		}
		start = end
	}
	for at := 0; at < len(text); at++ {
		if id, length := f.markerAt(text[at:]); length > 0 {
			endPiece(at)
			ids, start, at = append(ids, id), at+length, at+length-1
		} else if f.spells && strings.HasPrefix(text[at:], "‖") {
			endPiece(at)
			start, at = at+len("‖"), at+len("‖")-1
		} else if cut(at) {
			endPiece(at)
		}
	}
	endPiece(len(text))
	p := new(parser.Parser)
	p.Start(&tokens, f.syntax, f.request)
	return p, ids
}

func public(out parser.Output) chat.Output {
	converted := chat.Output{Reasoning: out.Reasoning, Content: out.Content}
	for _, delta := range out.ToolCalls {
		converted.ToolCalls = append(converted.ToolCalls, chat.ToolCallDelta(delta))
	}
	return converted
}

// parseCut takes a stream of short markers and text.
func (f format) parseCut(t testing.TB, stream string, cut func(at int) bool) chattest.Answer {
	return f.parseText(t, chattest.Expand(stream), cut)
}

func (f format) parseText(t testing.TB, text string, cut func(at int) bool) chattest.Answer {
	p, ids := f.tokenize(text, cut)
	return chattest.Join(t, ids, func(id int) chat.Output { return public(p.Next(id)) }, func() chat.Output { return public(p.Flush(f.truncated)) })
}

// sentSoFar returns what has left the parser before any flush.
func (f format) sentSoFar(stream string) (reasoning, content, arguments string) {
	p, ids := f.tokenize(chattest.Expand(stream), func(int) bool { return true })
	for _, id := range ids {
		out := p.Next(id)
		reasoning, content = reasoning+out.Reasoning, content+out.Content
		for _, delta := range out.ToolCalls {
			arguments += delta.Arguments
		}
	}
	return reasoning, content, arguments
}

func (f format) parseWhole(t testing.TB, stream string) chattest.Answer {
	return f.parseCut(t, stream, func(int) bool { return false })
}

// parseEverySplit requires one answer whether the stream is whole, in bytes, in pieces of any one
// length, or cut once anywhere.
func (f format) parseEverySplit(t testing.TB, stream string) chattest.Answer {
	t.Helper()
	whole, text := f.parseWhole(t, stream), chattest.Expand(stream)
	for n := 1; n < len(text); n++ {
		cuts := []func(int) bool{func(at int) bool { return at == n }}
		if 2*n < len(text) { // or pieces of this length are that one cut again
			cuts = append(cuts, func(at int) bool { return at%n == 0 })
		}
		for _, cut := range cuts {
			if got := f.parseText(t, text, cut); !reflect.DeepEqual(got, whole) {
				t.Fatalf("%q, cut at %d, spelled %t:\n got %q\nwant %q", stream, n, f.spelled, got, whole)
			}
		}
	}
	return whole
}
