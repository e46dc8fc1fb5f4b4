package draft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/layers"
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
	info       speculative.DraftInfo
	tapsReason string
	config     *eagleConfig
	weights    *checkpoint.Weights
	stack      *layers.Stack
	net        eagleNet
	odds       odds
	logits     []float32 // one row
	closed     bool
}

var _ speculative.Draft = (*Eagle)(nil)

// OpenEagle loads the head in a folder. One that was made for a target of another
// shape gives [speculative.ErrMismatch]. The target must outlive the head.
func OpenEagle(ctx context.Context, dir string, target speculative.Target, opts EagleOptions) (*Eagle, error) {
	if target == nil {
		return nil, fmt.Errorf("%w: no target", speculative.ErrInvalid)
	}
	targetInfo := target.Info()
	c, err := readEagleConfig(dir, targetInfo.MaxContext)
	if err != nil {
		return nil, err
	}
	c.layers.Rope.Theta = cmp.Or(opts.RopeTheta, c.layers.Rope.Theta)
	e := &Eagle{config: c, info: speculative.DraftInfo{
		Vocabulary: int(c.layers.Vocabulary), MaxContext: int(c.layers.MaxPositions), HiddenSize: int(c.TargetHiddenSize),
	}}
	_, picks := opts.Backend.(backend.Picker)
	e.info.Weighs = !picks // whose logits are best left where they are
	e.info.Taps, e.tapsReason = c.taps(targetInfo.Layers)
	if len(opts.Taps) > 0 {
		e.info.Taps, e.tapsReason = slices.Clone(opts.Taps), "as asked"
	}
	if _, err := speculative.NewDecoder(target, speculative.Options{Draft: e}); err != nil { // before any weight is loaded
		return nil, err
	}
	if e.weights, err = checkpoint.Open(ctx, dir, checkpoint.Options{Backend: opts.Backend, Quantize: opts.Quantize, Draft: true, Progress: opts.Progress}); err != nil {
		return nil, err
	}
	if err := e.load(target, opts.CacheType); err != nil {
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
func (e *Eagle) String() string {
	version, kind := "3", "Llama"
	if e.config.FCNorm || e.config.NormOutput {
		version = "3.1"
	}
	if e.config.layers.Latent {
		kind = "MLA"
	}
	return fmt.Sprintf("EAGLE-%s %s head; taps the inputs of layers %v (%s)", version, kind, e.info.Taps, e.tapsReason)
}

// CacheTokenBytes returns the cache that one token takes. Add it to the target's to find
// how many tokens fit your memory, for [Eagle.LimitCache].
func (e *Eagle) CacheTokenBytes() int { return e.stack.TokenBytes }

// LimitCache is as for a target's cache; see [github.com/eaglet/eaglet/speculative/target.Model.LimitCache].
func (e *Eagle) LimitCache(tokens, idleTokens int) error {
	return e.stack.Pages.Limit(tokens, idleTokens)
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
	e.closed = true
	return e.weights.Close()
}

var errEagleClosed = fmt.Errorf("%w: the head is closed", speculative.ErrInvalid)
