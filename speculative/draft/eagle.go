package draft

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// EagleOptions configures an [Eagle].
type EagleOptions struct {
	// Backend is required, and must outlive the head. If it is the target's, hidden
	// states never leave it.
	Backend backend.Backend
	// Quantize packs the matrices at load. The default keeps them as stored.
	Quantize quant.Format
	// CacheType is F32, BF16, FP8 or, by default, F16.
	CacheType quant.Format
	// Arithmetic is float32 by default, and always with an F32 cache.
	Arithmetic backend.Arithmetic
	// Taps overrides the hidden states that the head reads. Tap b is the input of
	// the target's layer b, counted from 0.
	Taps []int
	// RopeTheta overrides rope_theta, which some heads were trained without.
	RopeTheta float64
	// Progress, if set, is called by OpenEagle while the backend copies or packs weights.
	// done rises to total, in bytes. It is never called if all are used in place.
	Progress func(done, total int64)
}

// Tables lends a target's embedding and output matrices to a head that lacks its own, as
// many do. Implement it on your own target, so that [OpenEagle] can open those heads.
type Tables interface {
	// Tables returns matrices with a row for each token, which must stay valid until the
	// head is closed. One that the target cannot lend is left zero.
	Tables() (embedding, output quant.Matrix)
}

// Eagle is an EAGLE-3 or 3.1 head, of the Llama or the MLA kind: a layer or two
// that guess the next tokens from the target's hidden states.
type Eagle struct {
	info        speculative.DraftInfo
	config      *models.Eagle3
	weights     *nn.Model
	net         *models.Eagle3Network
	calibration calibration
	logits      []float32      // one row
	queued      backend.Tensor // a row for each chain of the last Propose, if they stayed on the device
	closed      bool
}

var _ speculative.Draft = (*Eagle)(nil)

// OpenEagle loads the head in a folder. One that was made for a target of another
// shape gives [speculative.ErrMismatch]. The target must outlive the head.
func OpenEagle(ctx context.Context, dir string, target speculative.Target, opts EagleOptions) (*Eagle, error) {
	if target == nil {
		return nil, fmt.Errorf("%w: no target", speculative.ErrInvalid)
	}
	c, err := models.ReadHead(dir, models.HeadOptions{Target: target.Info(), Taps: opts.Taps, RopeTheta: opts.RopeTheta})
	if err != nil {
		return nil, err
	}
	e := &Eagle{config: c, info: c.Info}
	_, picks := opts.Backend.(backend.Picker)
	e.info.Weighs = !picks // a picker's logits are best left on its device
	if nn.KeepsTokens(opts.Backend) {
		e.info.Queue = speculative.Queue{Device: opts.Backend, Owner: e}
	}
	// The pair is checked before any weight is loaded.
	if _, err := speculative.NewDecoder(target, speculative.Options{Draft: e}); err != nil {
		return nil, err
	}
	e.weights, err = nn.Open(ctx, dir, checkpoint.Options{
		Backend: opts.Backend, Layers: c.Shape().Layers, Quantize: opts.Quantize, Arithmetic: opts.Arithmetic, Draft: true, Progress: opts.Progress,
	}, opts.CacheType)
	if err != nil {
		return nil, err
	}
	var embedding, output quant.Matrix
	if lender, ok := target.(Tables); ok {
		embedding, output = lender.Tables()
	}
	e.net = c.Load(e.weights.Root(), embedding, output)
	if err := e.weights.Finish(e.net.Skips); err != nil {
		return nil, errors.Join(err, e.weights.Close())
	}
	e.logits = make([]float32, c.DraftVocabulary)
	return e, nil
}

// Info implements [speculative.Draft].
func (e *Eagle) Info() speculative.DraftInfo {
	info := e.info
	info.Taps = slices.Clone(info.Taps)
	return info
}

// String says what kind of head this is, which hidden states it taps, and why.
func (e *Eagle) String() string { return e.config.String() }

// CacheTokenBytes returns the cache that one token takes. Add it to the target's to find
// how many tokens fit your memory, for [Eagle.LimitCache].
func (e *Eagle) CacheTokenBytes() int { return e.weights.Cache.TokenBytes() }

// CacheWindow returns the most tokens that a sequence holds in the cache between proposals, if
// every layer has a sliding window. Otherwise it returns 0.
func (e *Eagle) CacheWindow() int { return e.weights.Cache.Window() }

// LimitCache is as for a target's cache; see [github.com/eaglet/eaglet/speculative/target.Model.LimitCache].
func (e *Eagle) LimitCache(tokens, idleTokens int) error {
	return e.weights.Cache.Limit(tokens, idleTokens, 0)
}

// FindNotFinite reads all the weights, and returns the name of a tensor that holds
// NaN or an infinity, or "". Call it after a [speculative.ErrNotFinite], to tell a
// damaged checkpoint from an overflow.
func (e *Eagle) FindNotFinite(ctx context.Context) (tensor string, err error) {
	if e.closed {
		return "", errEagleClosed
	}
	return e.weights.FindNotFinite(ctx)
}

// Close releases the weights and the cache. Further calls do nothing.
func (e *Eagle) Close() error {
	e.weights.Backend.Free(e.queued)
	e.closed, e.queued = true, backend.Tensor{}
	return e.weights.Close()
}

var errEagleClosed = fmt.Errorf("%w: the head is closed", speculative.ErrInvalid)
