package engine

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

const maxStops, maxStopBytes = 64, 1024

// A tokenReader is a [chat.Parser], or a [plainText].
type tokenReader interface {
	Next(id int) chat.Output
	Flush() chat.Output
	FlushTruncated() chat.Output
}

type plainText struct{ decoder *chat.Decoder }

func (p plainText) Next(id int) chat.Output { return chat.Output{Content: p.decoder.Next(id)} }

func (p plainText) Flush() chat.Output { return chat.Output{Content: p.decoder.Flush()} }

func (p plainText) FlushTruncated() chat.Output { return p.Flush() }

// A textStream reads tokens, and holds back text that may turn out to begin a stop string.
type textStream struct {
	reader  tokenReader // nil without a tokenizer
	stops   []string
	pending Delta
	stopped bool
}

func newTextStream(reader tokenReader, stops []string) (*textStream, error) {
	if err := checkStops(stops, reader != nil); err != nil {
		return nil, err
	}
	return &textStream{reader: reader, stops: slices.Clone(stops)}, nil
}

func checkStops(stops []string, hasText bool) error {
	if len(stops) > maxStops {
		return fmt.Errorf("%w: %d stop strings; the limit is %d", speculative.ErrInvalid, len(stops), maxStops)
	}
	for i, stop := range stops {
		if stop == "" || len(stop) > maxStopBytes || !utf8.ValidString(stop) {
			return fmt.Errorf("%w: stop string %d must be from 1 to %d bytes of UTF-8", speculative.ErrInvalid, i+1, maxStopBytes)
		}
	}
	if !hasText && len(stops) > 0 {
		return invalid(fmt.Errorf("stop strings: %w", ErrNoTokenizer))
	}
	return nil
}

// add reports whether the token completes a stop string, which it cuts off with all that follows.
func (s *textStream) add(token int) bool {
	if s.reader != nil {
		s.addOutput(s.reader.Next(token))
	}
	return s.stopped
}

func (s *textStream) addOutput(output chat.Output) {
	p := &s.pending
	p.Text, p.Reasoning, p.ToolCalls = p.Text+output.Content, p.Reasoning+output.Reasoning, append(p.ToolCalls, output.ToolCalls...)
	end := len(p.Text)
	for _, stop := range s.stops {
		if at := strings.Index(p.Text, stop); at >= 0 {
			end, s.stopped = min(end, at), true
		}
	}
	p.Text = p.Text[:end]
}

// flush adds what the reader holds back, once the generation is done. It has no reason if it failed.
func (s *textStream) flush(reason speculative.FinishReason) {
	switch {
	case s.reader == nil || s.stopped: // what is held came after the stop string
	case reason == speculative.FinishStop:
		s.addOutput(s.reader.Flush())
	default:
		s.addOutput(s.reader.FlushTruncated())
	}
}

// take returns what is safe to show, which at the end is all of it.
func (s *textStream) take(last bool) Delta {
	delta, text := s.pending, s.pending.Text
	for start := 0; !last && start < len(delta.Text); start++ {
		if slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, text[start:]) }) {
			delta.Text = text[:start]
		}
	}
	s.pending = Delta{Text: text[len(delta.Text):]}
	return delta
}
