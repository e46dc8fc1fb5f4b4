package speculative

import (
	"context"
	"math"

	"github.com/eaglet/eaglet/internal/fault"
)

// Root is the parent of a token that directly follows the committed ones.
const Root = -1

// NormedTap is the tap for the hidden state after the target's final norm, from which it computes the logits. See
// [SequenceOptions.Taps].
const NormedTap = math.MaxInt32

// A Target is the model whose output is reproduced exactly.
//
// Each of its sequences holds committed tokens, which are final, followed by a tree of tentative tokens, which are
// numbered from 0 in the order that they were given. Forward adds to that tree. [Sequence.Commit] keeps one path
// through it and drops the rest.
//
// [SessionTarget] makes a Target from any runtime that can append tokens and truncate. Implement the full interface
// to add batches, trees, hidden states, prefix reuse or images, and declare those in [TargetInfo]. Test it with
// spectest.CheckTarget.
type Target interface {
	// Info returns the same value for the life of the target.
	Info() TargetInfo
	// Open starts a sequence. It may restore up to opts.MaxReused tokens of the prompt from an earlier sequence, and
	// returns their number as reused. Those tokens count as committed.
	Open(ctx context.Context, opts SequenceOptions) (seq Sequence, reused int, err error)
	// Forward runs one pass and returns a result for each step, in order. No two
	// steps share a sequence. One step's fault must not fail the others.
	Forward(ctx context.Context, steps []Step) []Result
}

// TargetInfo gives a target's sizes and abilities. An ability is off when its field is zero.
type TargetInfo struct {
	// Vocabulary is the number of logits in a row.
	Vocabulary int
	// MaxContext is the most tokens that a sequence can hold.
	MaxContext int
	// Layers and HiddenSize are set by a target that can return hidden states.
	Layers, HiddenSize int
	// FinalTaps is set if the target can return two more hidden states: tap number Layers, which is the last layer's
	// output, and [NormedTap].
	FinalTaps bool
	// MixedTaps is set if the target has attention residuals, as Kimi K3 does, and so takes
	// [SequenceOptions.MixedTaps].
	MixedTaps bool
	// Trees is set if tentative tokens may branch. Otherwise they form a chain.
	Trees bool
	// PrefixReuse is set if Open may report reused tokens.
	PrefixReuse bool
	// BitExact is set if a token's logits are the same bits whatever the batch,
	// the other tentative tokens and the way that the prefix was split into steps.
	BitExact bool
	// PrefillChunk, if set, is the default for [Options.PrefillChunk] that suits this target.
	PrefillChunk int
	// Queue is set by a target that takes [Step.Queued].
	Queue Queue
	// Vision is set by a target that takes [SequenceOptions.Images].
	Vision Vision

	_ [0]func() // no ==, so that fields of any type can be added
}

func (info TargetInfo) hasTap(tap int) bool {
	return tap >= 0 && tap < info.Layers || info.FinalTaps && (tap == info.Layers || tap == NormedTap)
}

// SequenceOptions describes a new sequence of a [Target] or a [Draft].
type SequenceOptions struct {
	// Prompt is the text that the sequence will be given first. Open does not run it.
	Prompt []int
	// Images replace the prompt's placeholder tokens, in order. A prefix that includes an image may be restored only
	// for the same image, so include [Image.Digest] in the key for prefix reuse.
	Images []Image
	// MaxReused is the most prompt tokens that may be restored instead of run. A [Decoder]
	// keeps it below the prompt's length.
	MaxReused int
	// CacheKey limits prefix reuse: a prefix may be restored only if it was run with the same key.
	CacheKey string
	// Taps lists the hidden states that a target returns. Tap b is the input of layer b, counted from 0, so tap 0 is
	// the embedding. [TargetInfo.FinalTaps] allows two more.
	Taps []int
	// MixedTaps selects between the two streams of a target with [TargetInfo.MixedTaps]. If it is set, tap b is the
	// weighted mixture of earlier blocks of layers that layer b reads. Otherwise tap b is the running sum of the
	// current block, as it enters layer b.
	MixedTaps bool
}

// Check returns an [ErrInvalid] that says why a target cannot open a sequence with these options, or nil. It checks
// the taps, the reuse limit and the positions of the images, but does not read the images' files.
func (o SequenceOptions) Check(info TargetInfo) error {
	if o.MixedTaps && !info.MixedTaps {
		return invalidf("mixed taps were asked for, but the model has no attention residuals")
	}
	for _, tap := range o.Taps {
		if !info.hasTap(tap) {
			return invalidf("tap %d is not available in a model of %d layers", tap, info.Layers)
		}
	}
	if o.MaxReused < 0 || o.MaxReused > len(o.Prompt) {
		return invalidf("the reuse limit is %d, for a prompt of %d", o.MaxReused, len(o.Prompt))
	}
	return info.checkImages(o.Prompt, o.Images)
}

// A Sequence is a target's state for one text.
type Sequence interface {
	// Commit keeps the tentative tokens in path and drops all the others. The first in path is a child of [Root], and
	// each later one is a child of the one before.
	Commit(ctx context.Context, path []int) error
	// Close releases the sequence. Further calls do nothing.
	Close() error
}

// A Step adds tentative tokens to one sequence. Each token attends to the committed tokens, its ancestors and itself.
type Step struct {
	// Sequence is a value that this target's Open returned.
	Sequence Sequence
	// Tokens holds the ids of the tokens to add.
	Tokens []int
	// Parents gives each token's parent: [Root] or an earlier tentative token,
	// from this step or a previous one.
	Parents []int
	// Settled is the number of leading Tokens that the next commit is certain to keep. They form a chain, and all
	// other tentative tokens descend from the last of them. A recurrent target therefore need not be able to undo
	// them. Settled may be set only if the sequence has no tentative tokens, and a target may ignore it.
	Settled int
	// Outputs is how many tokens, counted from the last, need logits.
	Outputs int
	// Picks is empty, or has a rule for each output. A target may ignore them, or
	// answer them by returning its logits as [PickedRows].
	Picks []PickRule
	// Queued, if set, is a [Proposal.Queued]. Its n tokens replace the last n of Tokens.
	Queued Rows
}

// Check returns why a target cannot run the step on a sequence that holds the
// given numbers of committed and tentative tokens, or nil.
func (s Step) Check(info TargetInfo, committed, tentative int) error {
	n := len(s.Tokens)
	switch total := committed + tentative + n; {
	case n == 0 || len(s.Parents) != n || s.Outputs < 0 || s.Outputs > n:
		return invalidf("a step of %d tokens has %d parents and %d outputs", n, len(s.Parents), s.Outputs)
	case len(s.Picks) != 0 && len(s.Picks) != s.Outputs:
		return invalidf("a step with %d outputs has %d pick rules", s.Outputs, len(s.Picks))
	case s.Settled < 0 || s.Settled > n || s.Settled > 0 && tentative > 0 || !isChain(Root, s.Parents[:s.Settled]):
		return invalidf("the first %d tokens of a step cannot be settled", s.Settled)
	case queuedCount(s.Queued) < 0 || queuedCount(s.Queued) > n-s.Settled || s.Queued != nil && info.Queue.Device == nil:
		return invalidf("the step's queued tokens do not fit it, or the target takes none")
	case total > info.MaxContext:
		return fault.Errorf(ErrContextLength, "%d tokens do not fit a context of %d", total, info.MaxContext)
	case !info.Trees && !isChain(tentative-1, s.Parents):
		return invalidf("the target takes chains, not trees")
	}
	for i, parent := range s.Parents {
		if parent < Root || parent >= tentative+i {
			return invalidf("tentative token %d has parent %d, which is not before it", tentative+i, parent)
		}
		if i >= s.Settled && parent < s.Settled-1 {
			return invalidf("tentative token %d does not descend from the settled ones", i)
		}
	}
	for _, rule := range s.Picks {
		if err := rule.check(); err != nil {
			return err
		}
	}
	return checkTokens("input", s.Tokens, info.Vocabulary)
}

// A Result answers a [Step]. Its rows are valid until the target's next Forward,
// even after a commit.
type Result struct {
	// Logits has a row for each of the step's outputs.
	Logits Rows
	// Hidden has a row for each token: the sequence's taps, side by side.
	// It is nil for a sequence without taps.
	Hidden Rows
	// Queued holds the token ids that were in [Step.Queued]. If one is invalid, the logits after it are meaningless.
	Queued []int
	// Err is set if the step failed. The sequence must then only be closed.
	Err error

	_ [0]func() // no ==, so that fields of any type can be added
}

// Chain returns the parents of n tokens that each follow the one before. The parent of the first is after, which is
// the index of the last tentative token, or [Root] if there is none.
func Chain(after, n int) []int {
	parents := make([]int, n)
	for i := range parents {
		parents[i] = after + i
	}
	return parents
}

// IsPath reports whether path starts at a child of [Root] and goes from parent
// to child in the tree that parents describes. An empty path is one.
func IsPath(parents, path []int) bool {
	parent := Root
	for _, node := range path {
		if node < 0 || node >= len(parents) || parents[node] != parent {
			return false
		}
		parent = node
	}
	return true
}

func isChain(after int, parents []int) bool {
	for i, parent := range parents {
		if parent != after+i {
			return false
		}
	}
	return true
}
