package engine

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

const maxStops, maxStopBytes = 64, 1024

// A tokenReader is a [chat.Parser], or a [plainText].
type tokenReader interface {
	Next(id int) chat.Output
	Flush() chat.Output
	FlushTruncated() chat.Output
	ReasoningTokens() int
}

type plainText struct{ decoder *chat.Decoder }

func (p plainText) Next(id int) chat.Output { return chat.Output{Content: p.decoder.Next(id)} }

func (p plainText) Flush() chat.Output { return chat.Output{Content: p.decoder.Flush()} }

func (p plainText) FlushTruncated() chat.Output { return p.Flush() }

func (plainText) ReasoningTokens() int { return 0 }

// A textStream reads tokens, and holds back text that may turn out to begin a stop string.
type textStream struct {
	reader tokenReader // nil without a tokenizer
	stops  []string
	// read counts the tokens so far. As in vLLM, a stop string counts only once read exceeds minTokens.
	read, minTokens int
	pending         Delta
	// settled is how much of the pending text came before a call or reasoning. No stop string reaches across
	// either, so that text is never held back until after them.
	settled   int
	stoppedBy string
}

func newTextStream(reader tokenReader, stops []string, minTokens int) (*textStream, error) {
	if err := checkStops(stops, reader != nil); err != nil {
		return nil, err
	}
	return &textStream{reader: reader, stops: slices.Clone(stops), minTokens: minTokens}, nil
}

func checkStops(stops []string, hasText bool) error {
	if len(stops) > maxStops {
		return fault.Errorf(speculative.ErrInvalid, "there are %d stop strings; the limit is %d", len(stops), maxStops)
	}
	for i, stop := range stops {
		if stop == "" || len(stop) > maxStopBytes || !utf8.ValidString(stop) {
			return fault.Errorf(speculative.ErrInvalid, "the stop string at index %d must be from 1 to %d bytes of UTF-8", i, maxStopBytes)
		}
	}
	if !hasText && len(stops) > 0 {
		return invalid(fmt.Errorf("there can be no stop strings, since %w", ErrNoTokenizer))
	}
	return nil
}

// add reads a token, and reports whether it completes a stop string. The text is then cut before that string.
func (s *textStream) add(token int) bool {
	if s.read++; s.reader != nil {
		s.addOutput(s.reader.Next(token))
	}
	return s.stoppedBy != ""
}

func (s *textStream) addOutput(output chat.Output) {
	p, searched := &s.pending, len(s.pending.Text)
	if p.splitBefore(output); output.Reasoning != "" {
		s.settled = searched
	}
	p.Text, p.Reasoning, p.ToolCalls = p.Text+output.Content, p.Reasoning+output.Reasoning, append(p.ToolCalls, output.ToolCalls...)
	end := len(p.Text)
	for _, stop := range s.stops {
		from := max(searched+1-len(stop), s.settled)
		if at := strings.Index(p.Text[from:], stop); at >= 0 && from+at < end && s.read > s.minTokens {
			end, s.stoppedBy = from+at, stop
		}
	}
	p.Text = p.Text[:end]
	if slices.ContainsFunc(output.ToolCalls, beginsCall) {
		s.settled = end
	}
}

// flush adds the text that the reader has held back, once the generation is done. reason is empty if it failed.
func (s *textStream) flush(reason speculative.FinishReason) {
	switch {
	case s.reader == nil || s.stoppedBy != "": // what is held came after the stop string
	case reason == speculative.FinishStop:
		s.addOutput(s.reader.Flush())
	default:
		s.addOutput(s.reader.FlushTruncated())
	}
}

// take returns what is safe to show, which at the end is all of it.
func (s *textStream) take(last bool) Delta {
	delta, text := s.pending, s.pending.Text
	for start := s.settled; !last && start < len(delta.Text); start++ {
		if slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, text[start:]) }) {
			delta.Text = text[:start]
		}
	}
	s.pending, delta.ReasoningTokens = Delta{Text: text[len(delta.Text):]}, s.reasoningTokens()
	s.settled = 0
	return delta
}

func (s *textStream) reasoningTokens() int {
	if s.reader == nil {
		return 0
	}
	return s.reader.ReasoningTokens()
}
