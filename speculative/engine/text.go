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

// A textStream decodes tokens, and holds back text that may turn out to begin a stop string.
type textStream struct {
	decoder *chat.Decoder // nil without a tokenizer
	stops   []string
	pending string
	stopped bool
}

func newTextStream(tokenizer *chat.Tokenizer, continued []int, stops []string) (*textStream, error) {
	if len(stops) > maxStops {
		return nil, fmt.Errorf("%w: %d stop strings; the limit is %d", speculative.ErrInvalid, len(stops), maxStops)
	}
	for i, stop := range stops {
		if stop == "" || len(stop) > maxStopBytes || !utf8.ValidString(stop) {
			return nil, fmt.Errorf("%w: stop string %d must be from 1 to %d bytes of UTF-8", speculative.ErrInvalid, i+1, maxStopBytes)
		}
	}
	s := &textStream{stops: slices.Clone(stops)}
	if tokenizer != nil {
		s.decoder = tokenizer.NewDecoderAfter(continued)
	} else if len(stops) > 0 {
		return nil, fmt.Errorf("stop strings: %w", ErrNoTokenizer)
	}
	return s, nil
}

// add reports whether the token completes a stop string, which it cuts off with all that follows.
func (s *textStream) add(token int) bool {
	if s.decoder == nil {
		return false
	}
	s.pending += s.decoder.Next(token)
	end := len(s.pending)
	for _, stop := range s.stops {
		if at := strings.Index(s.pending, stop); at >= 0 {
			end, s.stopped = min(end, at), true
		}
	}
	s.pending = s.pending[:end]
	return s.stopped
}

// take returns the text that is safe to show, which at the end is all of it.
func (s *textStream) take(last bool) string {
	if last && s.decoder != nil && !s.stopped {
		s.pending += s.decoder.Flush()
	}
	safe := len(s.pending)
	for start := 0; !last && start < safe; start++ {
		if slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, s.pending[start:]) }) {
			safe = start
		}
	}
	text := s.pending[:safe]
	s.pending = s.pending[safe:]
	return text
}
