package draft

import (
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A head holds what [Eagle] and [Block] have in common: their weights, and a cache with a row for each of the
// target's hidden states.
type head struct {
	info speculative.DraftInfo
	// ahead is 1 if a row's input also includes the next token of the text, as in EAGLE, and otherwise 0.
	ahead int
	// catchUp runs and commits the sequences' backlogs, at their places in batch.
	catchUp func(sequences []*headSequence, batch []cache.Rows)

	weights     *nn.Model
	tokenMap    nn.TokenMap
	logitScale  float32 // by which the backend's logits have yet to be multiplied
	calibration calibration
	logits      []float32      // one row
	queued      backend.Tensor // a row for each chain of the last Propose, if they stayed on the device
	closed      bool
}

// A loader loads a network, which may borrow the target's tables. It returns a function that reports which of the
// checkpoint's tensors the network does not use.
type loader func(m nn.Module, embedding, output quant.Matrix) (skips func(tensor string) bool)

// open checks that owner, which embeds h, fits the target, and only then loads its layers.
func (h *head) open(ctx context.Context, dir string, owner speculative.Draft, target speculative.Target, opts EagleOptions, layers int, load loader) (err error) {
	_, picks := opts.Backend.(backend.Picker)
	h.info.Weighs = !picks // a picker's logits are best left on its device
	if nn.KeepsTokens(opts.Backend) {
		h.info.Queue = speculative.Queue{Device: opts.Backend, Owner: owner}
	}
	if _, err := speculative.NewDecoder(target, speculative.Options{Draft: owner}); err != nil {
		return err
	}
	h.weights, err = nn.Open(ctx, dir, checkpoint.Options{
		Backend: opts.Backend, Layers: layers, Quantize: opts.Quantize, Arithmetic: opts.Arithmetic, Draft: true, Progress: opts.Progress,
	}, opts.CacheType)
	if err != nil {
		return err
	}
	var embedding, output quant.Matrix
	if lender, ok := target.(Tables); ok {
		embedding, output = lender.Tables()
	}
	if err := h.weights.Finish(load(h.weights.Root(), embedding, output)); err != nil {
		return errors.Join(err, h.weights.Close())
	}
	return nil
}

// Info implements [speculative.Draft].
func (h *head) Info() speculative.DraftInfo {
	info := h.info
	info.Taps = slices.Clone(info.Taps)
	return info
}

// CacheTokenBytes returns the cache that one token takes. Add it to the target's to find
// how many tokens fit your memory, for LimitCache.
func (h *head) CacheTokenBytes() int { return h.weights.Cache.TokenBytes() }

// CacheWindow returns the most tokens that a sequence holds in the cache between proposals, if
// every layer has a sliding window. Otherwise it returns 0.
func (h *head) CacheWindow() int { return h.weights.Cache.Window() }

// LimitCache limits the draft's cache, and lets it keep prefixes for reuse. The arguments are as for
// [github.com/eaglet/eaglet/speculative/target.Model.LimitCache].
func (h *head) LimitCache(tokens, idleTokens int) error {
	return h.weights.Cache.Limit(tokens, idleTokens, 0)
}

// FindNotFinite reads all the weights, and returns the name of a tensor that holds
// NaN or an infinity, or "". Call it after a [speculative.ErrNotFinite], to tell a
// damaged checkpoint from an overflow.
func (h *head) FindNotFinite(ctx context.Context) (tensor string, err error) {
	if h.closed {
		return "", errHeadClosed
	}
	return h.weights.FindNotFinite(ctx)
}

// Close releases the weights and the cache. Further calls do nothing.
func (h *head) Close() error {
	h.weights.Backend.Free(h.queued)
	h.closed, h.queued = true, backend.Tensor{}
	return h.weights.Close()
}

var errHeadClosed = fault.Errorf(speculative.ErrInvalid, "the head is closed")
