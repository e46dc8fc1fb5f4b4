// Package target opens a Hugging Face checkpoint, as published, as a
// [speculative.Target]. It reads the Kimi K2 family and DeepSeek-V3, Kimi K3, Kimi-Linear,
// gpt-oss, Llama, Mistral, GraniteMoe, Qwen2, Qwen3, Qwen3-MoE and Qwen3.5, in any format that package quant knows.
package target

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Options configures a [Model].
type Options struct {
	// Backend is required, and must outlive the model.
	Backend backend.Backend
	// Quantize packs, at load, the matrices that are stored as floats. The default
	// keeps them as stored. The output matrix goes no further than Int8, and only with Int8 or Int4.
	Quantize quant.Format
	// RoundActivations applies the checkpoint's own rule to the inputs of its
	// quantized matrices, as engines for GPUs do.
	RoundActivations bool
	// CacheType is F32, BF16, FP8 or, by default, F16. FP8 uses the checkpoint's scales, if any.
	CacheType quant.Format
	// Arithmetic may let the backend round activations, which is faster. It is float32
	// by default, and always with an F32 cache. Routers never round.
	Arithmetic backend.Arithmetic
	// ExpandPrompts runs long chunks of a prompt in latent attention's expanded form, which
	// takes less arithmetic. Logits then depend on the chunks in their last bits, so the
	// model is no longer bit-exact. It is an error for a model without latent attention.
	ExpandPrompts bool
	// StateCheckpoints bounds the states that a recurrent model keeps for prefix reuse. Each
	// sequence leaves up to four. The default is 32.
	StateCheckpoints int
	// LanguageModelOnly leaves out the vision tower. Otherwise Open loads it on cards, and the first image does on processors.
	LanguageModelOnly bool
	// AsDraft is for a model that you give to draft.NewModel. On a sharded backend it then lies on
	// the last stage, and a block whose heads the ranks cannot share out stays whole on each.
	AsDraft bool
	// Progress, if set, is called by Open while the backend copies or packs weights.
	// done rises to total, in bytes. It is never called if all are used in place.
	Progress func(done, total int64)
}

// A Model is a checkpoint on a backend. It takes trees, returns hidden states, and is
// bit-exact unless it expands prompts.
type Model struct {
	lender
	info    speculative.TargetInfo
	weights *nn.Model
	network models.Network
	// mixing is the network again, if it has attention residuals.
	mixing models.MixingNetwork
	// Without a tower, noTower says why.
	tower   *tower
	noTower error
	// expandFrom, if set, is the number of new tokens from which a sequence is expanded.
	expandFrom int
	// tiledFrom, if set, is the number of tokens from which a card multiplies the experts in tiles.
	tiledFrom   int
	checkpoints int

	results []backend.Tensor // of the last Forward
	skipped []string
	closed  bool
}

type lender = nn.Lender

var _ speculative.Target = (*Model)(nil)

// Open loads the checkpoint in a folder. Every tensor must be one that its
// config.json implies, and an error names any that is missing, misshapen or unexpected.
func Open(ctx context.Context, dir string, opts Options) (*Model, error) {
	c, err := models.ReadTarget(dir)
	if err != nil {
		return nil, err
	}
	if opts.StateCheckpoints < 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "the state checkpoints are %d; they must not be negative", opts.StateCheckpoints)
	}
	m := &Model{info: c.Shape(), checkpoints: cmp.Or(opts.StateCheckpoints, cache.DefaultCheckpoints)}
	m.info.Trees, m.info.PrefixReuse, m.info.BitExact, m.info.FinalTaps = true, true, true, true
	if expander, ok := c.(models.Expander); ok && opts.ExpandPrompts {
		const usualChunk = 2048
		m.expandFrom = expander.ExpandFrom()
		m.info.BitExact, m.info.PrefillChunk = false, max(usualChunk, 2*m.expandFrom)
	}
	if opts.ExpandPrompts && m.expandFrom == 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "prompts were to be expanded, but the model has no latent attention that this would speed up")
	}
	if nn.KeepsTokens(opts.Backend) {
		m.info.Queue = speculative.Queue{Device: opts.Backend, Owner: m}
	}
	m.weights, err = nn.Open(ctx, dir, checkpoint.Options{
		Backend: opts.Backend, Layers: m.info.Layers, Quantize: opts.Quantize, RoundActivations: opts.RoundActivations,
		Arithmetic: opts.Arithmetic, Draft: opts.AsDraft, Progress: opts.Progress,
	}, opts.CacheType)
	if err != nil {
		return nil, err
	}
	if err := m.load(c); err != nil {
		return nil, errors.Join(err, m.weights.Close())
	}
	if m.openTower(ctx, dir, opts); ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), m.Close())
	}
	m.lender = nn.Lend(m.network.Tables())
	m.planChunks()
	return m, nil
}

func (m *Model) load(c models.Target) error {
	w := m.weights
	if m.network = c.Load(w.Root()); w.Placement.NeedsExperts() && w.TokensPerVisit == 0 {
		w.Fail(fault.Errorf(speculative.ErrInvalid, "expert parallelism was asked for, but the model has no experts"))
	}
	m.mixing, _ = m.network.(models.MixingNetwork)
	err := w.Finish(func(name string) bool {
		skips := m.network.Skips(name)
		if skips {
			m.skipped = append(m.skipped, name)
		}
		return skips
	})
	if err == nil && w.RoundActivations && !w.Rounding() {
		return fault.Errorf(speculative.ErrInvalid, "activations were to be rounded, but the checkpoint has no rule for that")
	}
	return err
}

// Info implements [speculative.Target].
func (m *Model) Info() speculative.TargetInfo { return m.info }

// Skipped lists the checkpoint's tensors that were not loaded, so that you can tell your users
// what the model runs without: a vision tower that it does not use, or MTP layers, which draft.OpenMTP loads.
func (m *Model) Skipped() []string { return slices.Clone(m.skipped) }

// NoVision returns why the model takes no images, or nil if it does.
func (m *Model) NoVision() error { return m.noTower }

// CacheTokenBytes returns the cache that one token takes. Divide the memory that you can spare by
// it for [Model.LimitCache]. On a sharded backend, it counts one rank's heads and all the layers.
func (m *Model) CacheTokenBytes() int { return m.weights.Cache.TokenBytes() }

// CacheWindow returns the most committed tokens that a sequence holds in the cache, however long it
// grows, if every layer has a sliding window. Otherwise it returns 0.
func (m *Model) CacheWindow() int { return m.weights.Cache.Window() }

// RecurrentBytes returns, counted in the same way, what a recurrent model takes for each sequence
// or checkpoint, and for each tentative token that is not settled. Other models take nothing.
// LimitCache does not bound that memory, so set it aside first.
func (m *Model) RecurrentBytes() (state, record int) { return m.weights.Cache.StateBytes() }

// LimitCache bounds the tokens that all sequences hold together, in whole pages; 0 means no
// bound. Up to idleTokens of them stay after their sequences close, for others that begin alike.
// Until it is called, which must be before any pass, the cache grows with its use and keeps nothing.
//
// A commit offers its pages for reuse only after a pass with outputs, whose caller has seen
// them to be finite. A recurrent model reuses them only up to one of its [Options.StateCheckpoints].
// With any idleTokens, up to 320 MiB of the host's memory also keep the features of recent images.
func (m *Model) LimitCache(tokens, idleTokens int) error {
	if m.tower != nil && idleTokens > 0 {
		m.tower.kept.bytes = featureBytes
	}
	return m.weights.Cache.Limit(tokens, idleTokens, m.checkpoints)
}

// Tables implements [github.com/eaglet/eaglet/speculative/draft.Tables], and serves your own
// draft in the same way. The matrices are valid until Close.
func (m *Model) Tables() (embedding, output quant.Matrix) {
	if m.closed {
		return embedding, output
	}
	stored := m.network.Tables().Stored
	return stored.Embedding, stored.Output
}

// FindNotFinite reads all the weights, and returns the name of a tensor that holds
// NaN or an infinity, or "". Call it after a [speculative.ErrNotFinite], to tell a
// damaged checkpoint from an overflow.
func (m *Model) FindNotFinite(ctx context.Context) (tensor string, err error) {
	if m.closed {
		return "", errClosed
	}
	return m.weights.FindNotFinite(ctx)
}

// Close releases the weights and the cache. Further calls do nothing.
func (m *Model) Close() error {
	m.freeResults()
	m.closed, m.lender = true, lender{}
	return errors.Join(m.tower.close(), m.weights.Close())
}

func (m *Model) freeResults() {
	m.weights.Backend.Free(m.results...)
	m.results = nil
}
