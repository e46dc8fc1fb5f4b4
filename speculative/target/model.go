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
	// Quantize packs, at load, the matrices that are stored as floats. The default keeps them as stored. With Int8
	// or Int4, the output matrix is packed as Int8. Other formats leave it alone. The vision tower is never packed.
	Quantize quant.Format
	// RoundActivations rounds the inputs of quantized matrices by the checkpoint's own rule, as engines for GPUs do.
	// It is an error if the checkpoint has no such rule, or lacks an input_scale that the rule needs. The input of
	// kv_b_proj is never rounded, because latent attention absorbs that matrix.
	RoundActivations bool
	// CacheType is the type of cached keys and values: F32, BF16, FP8 or, by default, F16. FP8 uses the checkpoint's
	// k_scale and v_scale, if it has any. Recurrent states are always float32.
	CacheType quant.Format
	// Arithmetic may let the backend round activations, which is faster. It is float32 by default, and always with
	// an F32 cache. The routers of experts always use float32.
	Arithmetic backend.Arithmetic
	// ExpandPrompts runs long chunks of a prompt in the expanded form of latent attention, which takes less
	// arithmetic; see package mla. The last bits of the logits then depend on how the prompt is split, so the model
	// is no longer bit-exact. It is an error for a model without latent attention.
	//
	// At Kimi's sizes, a chunk is expanded if it has at least 682 tokens. Such a pass needs 40 KiB more for each
	// token of context, which [Model.LimitCache] does not count.
	ExpandPrompts bool
	// StateCheckpoints is the most states that a recurrent model saves for prefix reuse. The default is 32. Each
	// sequence saves up to four, and the least recently used state is dropped first.
	StateCheckpoints int
	// LanguageModelOnly leaves out the vision tower, so that the model takes no images. Otherwise a GPU loads the
	// tower in Open, and a CPU loads it when the first image arrives.
	LanguageModelOnly bool
	// AsDraft is for a model that you will give to draft.NewModel. On a sharded backend, the model is then placed on
	// the last pipeline stage. If the ranks cannot divide a layer's heads evenly, each holds all of them.
	AsDraft bool
	// Progress, if set, is called by Open while the backend copies or packs weights. done rises to total, in bytes.
	// It is never called if all the weights are used straight from their files.
	Progress func(done, total int64)
}

// A Model is a checkpoint that is loaded on a backend. It can verify trees of tokens and return hidden states. It is
// bit-exact unless [Options.ExpandPrompts] is set.
type Model struct {
	lender
	info    speculative.TargetInfo
	weights *nn.Model
	network models.Network
	// mixing is the same value as network if that has attention residuals, and is otherwise nil.
	mixing models.MixingNetwork
	// tower is nil if the model takes no images, and noTower then says why.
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

// Open loads the checkpoint in a folder. The caller must call Close.
//
// An error names the file, tensor or key at fault. That includes any tensor that is missing, has the wrong shape, or
// is not part of the model that config.json describes. These kinds of error can be told apart:
//
//   - [io/fs.ErrNotExist]: config.json or a file of weights is missing.
//   - safetensors.ErrTruncated: a file is cut short. Later calls may return this too.
//   - [errors.ErrUnsupported]: the architecture, a setting or the format is not supported, or the folder holds
//     something else, such as GGUF files or a LoRA adapter.
//   - [*backend.MemoryError] and [*backend.DriverError]: a card is full, or its driver has failed.
//
// Open does not check the weights' values, so a NaN is found by the first pass that meets it; see
// [Model.FindNotFinite].
func Open(ctx context.Context, dir string, opts Options) (*Model, error) {
	c, err := models.ReadTarget(dir)
	if err != nil {
		return nil, err
	}
	if opts.StateCheckpoints < 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "the number of state checkpoints is %d; it must not be negative", opts.StateCheckpoints)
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

// Skipped lists the checkpoint's tensors that were not loaded. They belong to a vision tower that is not used, or to
// MTP layers, which draft.OpenMTP loads.
func (m *Model) Skipped() []string { return slices.Clone(m.skipped) }

// CheckVision returns nil if the model takes images, and otherwise an error that says why it does not. A model whose
// vision tower is unsupported or incomplete still takes text.
func (m *Model) CheckVision() error { return m.noTower }

// CacheTokenBytes returns the bytes of cache that one token takes. Divide your spare memory by it to get a limit for
// [Model.LimitCache]. On a sharded backend, it counts one rank's heads in all the layers.
func (m *Model) CacheTokenBytes() int { return m.weights.Cache.TokenBytes() }

// CacheWindow returns the most committed tokens that one sequence can hold in the cache, if every layer has a
// sliding window. Otherwise it returns 0.
func (m *Model) CacheWindow() int { return m.weights.Cache.Window() }

// RecurrentBytes returns the memory that a recurrent model needs besides its cache, or zeros for another model. Each
// sequence and each saved checkpoint takes state bytes. Each proposed token takes record bytes. Ranks are counted as
// in [Model.CacheTokenBytes].
//
// [Model.LimitCache] does not bound this memory, so set it aside first.
func (m *Model) RecurrentBytes() (state, record int) { return m.weights.Cache.StateBytes() }

// LimitCache bounds the tokens that all sequences hold together, in whole pages; 0 means no bound. Up to idleTokens
// of them are kept after their sequences close, so that later prompts with the same prefix can reuse them. Call it
// before the first pass. Without it, the cache grows as needed and keeps no prefixes.
//
// Committed tokens become reusable only after a pass that returns logits, so that the caller can first check those
// for NaN. A recurrent model reuses a prefix only up to a saved state; see [Options.StateCheckpoints]. If idleTokens
// is not 0, up to 320 MiB of host memory also keep the features of recent images.
func (m *Model) LimitCache(tokens, idleTokens int) error {
	if m.tower != nil && idleTokens > 0 {
		m.tower.kept.bytes = featureBytes
	}
	return m.weights.Cache.Limit(tokens, idleTokens, m.checkpoints)
}

// Tables returns the embedding and the output matrix, for a draft that has none of its own. They are valid until
// Close. It implements [github.com/eaglet/eaglet/speculative/draft.Tables].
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
