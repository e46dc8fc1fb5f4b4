package engine

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/speculative/chat"
)

// maxPredictionBytes is where a prediction is cut. That is no error, since a prediction changes only the speed.
const maxPredictionBytes = 1 << 20

// A prediction caches the tokens of a prompt's last [Request.Prediction], so that several answers tokenize it
// only once.
type prediction struct {
	mu     sync.Mutex
	text   string
	tokens []int
}

func (p *prediction) encode(ctx context.Context, e *Engine, text string) ([]int, error) {
	if text = text[:min(len(text), maxPredictionBytes)]; text == "" {
		return nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if text == p.text {
		return p.tokens, nil
	}
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return nil, err
	}
	tokens, err := tokenizer.EncodeContext(ctx, strings.ToValidUTF8(text, ""), chat.EncodeOptions{Bare: true})
	if err != nil {
		return nil, e.encodingError(ctx, err)
	}
	// A tokenizer may have added tokens that the model lacks, and so never emits.
	p.text, p.tokens = text, slices.DeleteFunc(tokens, func(token int) bool { return token >= e.info.Vocabulary })
	return p.tokens, nil
}
