// Package target opens a Hugging Face checkpoint, as published, as a
// [speculative.Target]. It reads the Llama, Qwen2 and Qwen3 architectures.
package target

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/layers"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// Options configures a [Model].
type Options struct {
	// Backend is required, and must outlive the model.
	Backend backend.Backend
	// Quantize packs the matrices at load. The default keeps them as stored.
	Quantize quant.Format
	// CacheType is F32, BF16 or, by default, F16.
	CacheType quant.Format
	// CacheTokens limits the tokens that all sequences hold together, in whole
	// pages. With 0, the cache grows with its use.
	CacheTokens int
}

// A Model is a checkpoint on a backend. It takes trees, returns hidden states, and is bit-exact.
type Model struct {
	info    speculative.TargetInfo
	weights *checkpoint.Weights
	stack   *layers.Stack

	embedding, head backend.Weight
	layers          []*layers.Layer
	norm            layers.Norm

	hostEmbedding, hostHead quant.Matrix
	results                 []backend.Tensor // of the last Forward
	closed                  bool
}

var _ speculative.Target = (*Model)(nil)

// Open loads the checkpoint in a folder. Every tensor must be one that its
// config.json implies, and an error names any that is missing, misshapen or unexpected.
func Open(ctx context.Context, dir string, opts Options) (*Model, error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	w, err := checkpoint.Open(ctx, dir, opts.Backend, opts.Quantize)
	if err != nil {
		return nil, err
	}
	hidden, vocabulary := int(c.HiddenSize), int(c.Vocabulary)
	m := &Model{
		info: speculative.TargetInfo{
			Vocabulary: vocabulary, MaxContext: int(c.MaxPositions), Layers: int(c.Layers), HiddenSize: hidden,
			Trees: true, BitExact: true,
		},
		weights: w,
		stack:   layers.NewStack(w, c.Config, layers.CacheOptions{Type: opts.CacheType, Tokens: opts.CacheTokens}),
	}
	m.hostEmbedding = w.Host("model.embed_tokens.weight", vocabulary, hidden)
	m.hostHead = m.hostEmbedding
	if !c.tied || w.Has("lm_head.weight") {
		m.hostHead = w.Host("lm_head.weight", vocabulary, hidden)
	}
	for i := 0; i < m.info.Layers && !w.Failed(); i++ {
		m.layers = append(m.layers, m.stack.Layer(fmt.Sprintf("model.layers.%d.", i), hidden))
	}
	m.norm = m.stack.Norm("model.norm", hidden)
	m.embedding, m.head = w.Load(m.hostEmbedding, false), w.Load(m.hostHead, true)

	// Older checkpoints store the rotary frequencies, which transformers recomputes too.
	if err := w.Finish(func(name string) bool { return strings.HasSuffix(name, "rotary_emb.inv_freq") }); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return m, nil
}

// Info implements [speculative.Target].
func (m *Model) Info() speculative.TargetInfo { return m.info }

// CacheTokenBytes returns the cache that one token takes.
func (m *Model) CacheTokenBytes() int { return m.stack.TokenBytes }

// Tables returns the embedding and the output matrix, for drafts that lack their
// own. They are valid until Close.
func (m *Model) Tables() (embedding, output quant.Matrix) { return m.hostEmbedding, m.hostHead }

// FindNotFinite reads all the weights, and returns the name of a tensor that holds
// NaN or an infinity, or "". It explains a [speculative.ErrNotFinite].
func (m *Model) FindNotFinite(ctx context.Context) (tensor string, err error) {
	if m.closed {
		return "", errClosed
	}
	return m.weights.FindNotFinite(ctx)
}

// CheckFiles returns an error if a file has been cut short since Open. Forward
// checks by itself; this explains a [backend.ErrFault] in a user of Tables.
func (m *Model) CheckFiles() error { return m.weights.CheckFiles() }

// Close releases the weights and the cache. Further calls do nothing.
func (m *Model) Close() error {
	m.freeResults()
	m.closed, m.hostEmbedding, m.hostHead = true, quant.Matrix{}, quant.Matrix{}
	return m.weights.Close()
}

func (m *Model) freeResults() {
	m.weights.Backend.Free(m.results...)
	m.results = nil
}
