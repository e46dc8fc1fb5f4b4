package draft

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// EagleOptions configures an [Eagle].
type EagleOptions struct {
	// Backend is required, and must outlive the head. If it is the target's, hidden
	// states never leave it.
	Backend backend.Backend
	// Quantize packs the matrices at load. The default keeps them as stored. A head with a large vocabulary, as some
	// for gpt-oss have, spends most of its time on its output matrix and gains most from 4 bits.
	Quantize quant.Format
	// CacheType is F32, BF16, FP8 or, by default, F16.
	CacheType quant.Format
	// Arithmetic is float32 by default, and always with an F32 cache.
	Arithmetic backend.Arithmetic
	// Taps overrides the hidden states that the head reads. Tap b is the input of the target's layer b, counted from
	// 0. Wrong taps lower acceptance, but cause no error.
	//
	// Trainers disagree on whether eagle_aux_hidden_state_layer_ids names layers' inputs or outputs, and no key says
	// which. eaglet takes ids that start at 1 for outputs and adds 1 to each, except in the speculators layout.
	// Without ids, a head for a target of L layers reads taps 2, L/2 and L−3.
	//
	// Engines disagree about nvidia/gpt-oss-120b-Eagle3-long-context. eaglet takes its layer ids for outputs. To take
	// them for inputs, as SGLang does, give 1, 17 and 32.
	Taps []int
	// TapStream overrides the config's aux_hidden_stream, for a target with attention residuals, such as Kimi K3.
	// Such a target has two streams of hidden states, and a draft guesses well only from the one that it was trained
	// on. The value is "prefix", or "attn_res" for [speculative.SequenceOptions.MixedTaps].
	//
	// If the config names no stream, EAGLE heads and drafts in the speculators layout use "prefix", and other block
	// drafts use "attn_res". By others' reports, lightseekorg/kimi-k3-eagle3.1-mla needs "prefix", and
	// RadixArk/Kimi-K3-DSpark and modal-labs/Kimi-K3-DFlash need "attn_res".
	TapStream string
	// RopeTheta overrides rope_theta, which some heads were trained without.
	RopeTheta float64
	// AttentionFactor overrides YaRN's attention_factor, which multiplies the rotary cosines and sines. Some drafts
	// were trained with a different value than their config implies.
	AttentionFactor float64
	// Progress, if set, is called while the backend copies or packs weights. Both arguments are in bytes. It is never
	// called if all the weights are used in place.
	Progress func(done, total int64)
}

func (o EagleOptions) forTarget(target speculative.Target) (models.HeadOptions, error) {
	if target == nil {
		return models.HeadOptions{}, fault.Errorf(speculative.ErrInvalid, "the head has no target")
	}
	return models.HeadOptions{Target: target.Info(), Taps: o.Taps, TapStream: o.TapStream, RopeTheta: o.RopeTheta, AttentionFactor: o.AttentionFactor}, nil
}

// Tables lends a target's embedding and output matrices to a head that lacks its own, as
// many do. Implement it on your own target, so that [OpenEagle] and [OpenBlock] can open those heads.
type Tables interface {
	// Tables returns matrices with a row for each token, which must stay valid until the
	// head is closed. One that the target cannot lend is left zero.
	Tables() (embedding, output quant.Matrix)
}

// Eagle is a layer or two that guess the next tokens one at a time, from the target's hidden states. It is an EAGLE-3
// or 3.1 head of the Llama or the MLA kind, or the target's own MTP layer.
//
// It has its own cache, and a prefix is reused only if both it and the target have that prefix. A request with
// NoDraft, or with a limit of fewer than 3 tokens, does not run the draft, and so leaves no prefix for requests that
// do.
type Eagle struct {
	head
	name  string
	net   eagleNetwork
	width int // of its states
}

// An eagleNetwork has a row for each token and the state before it.
type eagleNetwork interface {
	// Fuse turns rows of the target's taps, which it may overwrite, into states.
	Fuse(states, taps backend.Tensor)
	// Advance runs and caches the rows, and replaces each state with its row's output.
	Advance(p *nn.Pass, states backend.Tensor, tokens nn.Tokens)
	// Predict computes the logits of outputs, and turns those into the next rows' states.
	Predict(logits, outputs backend.Tensor)
}

var _ speculative.Draft = (*Eagle)(nil)

// OpenEagle loads the head in a folder. One that was made for a target of another
// shape gives [speculative.ErrMismatch]. The target must outlive the head.
func OpenEagle(ctx context.Context, dir string, target speculative.Target, opts EagleOptions) (*Eagle, error) {
	config, err := opts.forTarget(target)
	if err != nil {
		return nil, err
	}
	c, err := models.ReadHead(dir, config)
	if err != nil {
		return nil, err
	}
	e := &Eagle{name: c.String(), width: c.Shape().HiddenSize}
	e.head = head{info: c.Info, ahead: 1, logitScale: c.LogitScale, catchUp: e.catchUp}
	err = e.open(ctx, dir, e, target, opts, c.Shape().Layers, func(m nn.Module, embedding, output quant.Matrix) func(string) bool {
		net := c.Load(m, embedding, output)
		e.net, e.tokenMap = net, net.TokenMap
		return net.Skips
	})
	if err != nil {
		return nil, err
	}
	e.logits = make([]float32, c.DraftVocabulary)
	return e, nil
}

// String says what kind of head this is, which hidden states it taps, and why.
func (e *Eagle) String() string { return e.name }
