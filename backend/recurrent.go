package backend

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/internal/fault"
)

// Recurrent is a [Backend] that runs Kimi Delta Attention, whose memory of a text is a state of fixed size.
//
// For each head, a state has a matrix S of KeyDim rows by ValueDim, and a window with the last
// Taps − 1 rows of the Query, Key and Value inputs. A token changes both, all in float32:
//
//	conv(x) = silu(Σⱼ tapⱼ·xₜ₋₍Taps−1−ⱼ₎), channel by channel
//	q = unit(conv(Query))/√KeyDim,  k = unit(conv(Key)),  v = conv(Value),  unit(x) = x/√(Σx² + 10⁻⁶)
//	g = exp(−exp(Rate)·softplus(Decay + Bias)), for each key channel; below 10⁻²⁶ it may be 0
//	S ← diag(g)·S,  u = sigmoid(Strength)·(v − Sᵀk),  S ← S + k·uᵀ
//	output = RMSNorm(Sᵀq)·sigmoid(Gate)
//
// A token may leave a record of k, g, u and its row for the window. Replaying the record on the state from before
// the token gives exactly the state from after it. So a tentative token needs no state of its own.
//
// A [VariantRecurrent] also runs the variants of this rule that Qwen3.5 and Kimi K3 need.
type Recurrent interface {
	// NewStates makes room for states and records, whose contents are undefined until written.
	NewStates(layout StateLayout) (States, error)
	// PlanStates prepares scripts once for the Recur of every layer, and for no other operation;
	// see [CheckScripts]. The list may be empty, and a script may have no token.
	PlanStates(states States, scripts []Script) Plan
	// Recur runs a plan's scripts in one layer of its states. The inputs and dst have a row for each
	// [Advance], script by script, with the heads side by side. dst must not overlap the inputs.
	Recur(plan Plan, layer int, dst Tensor, inputs DeltaInputs, weights DeltaWeights)
	// RecallState sets dst, which has [StateLayout.HeadValues] columns and a row for each head, to one
	// layer of a saved state: S row by row, and then the window from its oldest row on, each as
	// Query, Key and Value.
	RecallState(dst Tensor, states States, layer, slot int)
}

// States holds recurrent states in numbered slots, and numbered records. Both count from 0, and stay
// below [MaxSlots]. A backend claims memory for those that a plan names, and keeps it, with its contents, until Release.
type States interface{ Resource }

// MaxSlots bounds the numbers of states and of records.
const MaxSlots = 1 << 20

// A StateLayout gives the sizes of [States]. A backend may refuse, with errors.ErrUnsupported, a
// KeyDim or ValueDim above 128, or more than 8 Taps.
type StateLayout struct {
	Layers, Heads    int
	KeyDim, ValueDim int
	// Taps is the length of the convolutions.
	Taps int
}

// Check returns why no backend could make such states, or nil.
func (l StateLayout) Check() error {
	if min(l.Layers, l.Heads, l.KeyDim, l.ValueDim, l.Taps) <= 0 {
		return fmt.Errorf("impossible state layout %+v", l)
	}
	keys, values := float64(l.KeyDim), float64(l.ValueDim)
	if float64(l.Layers)*float64(l.Heads)*(keys*values+(float64(l.Taps)+1)*(2*keys+values)) > maxTokenValues {
		return fmt.Errorf("the state layout %+v has more than %d values", l, maxTokenValues)
	}
	return nil
}

// Channels returns the width of one head's row in a window.
func (l StateLayout) Channels() int { return 2*l.KeyDim + l.ValueDim }

// HeadValues returns the size of one head's part of a state, in one layer.
func (l StateLayout) HeadValues() int { return l.KeyDim*l.ValueDim + (l.Taps-1)*l.Channels() }

// StateBytes returns the size of one state in all layers.
func (l StateLayout) StateBytes() int { return 4 * l.Layers * l.Heads * l.HeadValues() }

// RecordBytes returns the size of one token's record in all layers.
func (l StateLayout) RecordBytes() int { return 4 * l.Layers * l.Heads * 2 * l.Channels() }

// A Script is one sequence's part in a pass. Its moves act in order on a working state, and the first must be a
// [Restore]. Trees, commits and checkpoints are all written as scripts.
type Script []StateMove

// A StateMove is one step of a [Script]. Slot is a state's or a record's, as the action says.
type StateMove struct {
	Action StateAction
	Slot   int
}

// A StateAction says what a [StateMove] does to the working state.
type StateAction int

const (
	// Restore sets it to the state in Slot or, with [NoSlot], to zeros.
	Restore StateAction = iota
	// Save copies it to Slot.
	Save
	// Advance runs the script's next token, and writes its record to Slot unless that is [NoSlot].
	Advance
	// Replay runs the record in Slot, and has no output.
	Replay
)

// NoSlot stands for no state, or no record.
const NoSlot = -1

// CheckScripts returns why scripts cannot be planned together, or else their number of tokens. They run
// at the same time, so none may use a state or a record that another writes.
func CheckScripts(scripts []Script) (tokens int, err error) {
	type place struct {
		isRecord bool
		slot     int
	}
	type use struct {
		script          int
		shared, written bool
	}
	uses := make(map[place]use)
	for i, script := range scripts {
		if len(script) == 0 || script[0].Action != Restore {
			return 0, fmt.Errorf("script %d does not begin by restoring a state", i)
		}
		for _, m := range script {
			optional := m.Action == Restore || m.Action == Advance
			if m.Action < Restore || m.Action > Replay || m.Slot >= MaxSlots || m.Slot < 0 && (m.Slot != NoSlot || !optional) {
				return 0, fmt.Errorf("script %d has the impossible move %+v", i, m)
			}
			if m.Action == Advance {
				tokens++
			}
			if m.Slot == NoSlot {
				continue
			}
			at := place{m.Action == Advance || m.Action == Replay, m.Slot}
			before, seen := uses[at]
			now := use{i, before.shared || seen && before.script != i, before.written || m.Action == Save || m.Action == Advance}
			if uses[at] = now; now.shared && now.written {
				return 0, fmt.Errorf("the move %+v of script %d conflicts with another script", m, i)
			}
		}
	}
	return tokens, nil
}

// DeltaInputs are a token's projections. Query, Key and Decay have KeyDim columns
// for each head, Value and Gate have ValueDim, and Strength has one. A [DeltaVariant] may narrow the first three.
type DeltaInputs struct{ Query, Key, Value, Decay, Strength, Gate Tensor }

// DeltaWeights are vectors in a float format, with their names in a checkpoint.
type DeltaWeights struct {
	// These are q_conv1d, k_conv1d and v_conv1d, with Taps values for each channel in turn.
	QueryTaps, KeyTaps, ValueTaps Weight
	// Rate, which is A_log, has a value for each head, and Bias, which is dt_bias, one for each key channel of each head.
	Rate, Bias Weight
	// Norm is o_norm, whose ValueDim scales all heads share.
	Norm    Weight
	Epsilon float32
	// Variant is zero unless the backend passes [CheckDeltaVariants].
	Variant DeltaVariant
}

// A DeltaVariant changes the rule that [Recurrent] defines. The zero value changes nothing. States
// and records are the same for all variants, so each head has a whole window of its own.
type DeltaVariant struct {
	// HeadsPerKey, if above 1, is how many consecutive heads share one head of Query and Key, and of their taps.
	HeadsPerKey int
	// HeadDecay gives Decay and Bias one value for each head, which serves all of its key channels.
	HeadDecay bool
	// LogDecayFloor, if negative, makes g = exp(LogDecayFloor·sigmoid(exp(Rate)·(Decay + Bias))).
	LogDecayFloor float32
	// SiLUGate makes output = RMSNorm(Sᵀq)·silu(Gate).
	SiLUGate bool
}

// Check returns why the variant cannot run on such states, or nil.
func (v DeltaVariant) Check(l StateLayout) error {
	switch {
	case v.HeadsPerKey < 0 || l.Heads%cmp.Or(v.HeadsPerKey, 1) != 0:
		return fmt.Errorf("%d heads do not make groups of %d", l.Heads, v.HeadsPerKey)
	case !(v.LogDecayFloor <= 0 && v.LogDecayFloor >= -math.MaxFloat32):
		return fmt.Errorf("the floor of the log decay is %g; it must be finite, and at most 0", v.LogDecayFloor)
	}
	return nil
}

// Columns returns the width of Query and Key, and that of Decay and Bias.
func (v DeltaVariant) Columns(l StateLayout) (keys, decays int) {
	if keys, decays = l.Heads/max(v.HeadsPerKey, 1)*l.KeyDim, l.Heads; !v.HeadDecay {
		decays *= l.KeyDim
	}
	return keys, decays
}

// A VariantRecurrent is a [Recurrent] whose Recur supports [DeltaWeights.Variant].
type VariantRecurrent interface {
	Recurrent
	// DeltaVariants reports whether Recur supports variants in these states. It must be false for states that
	// another type made. A wrapper inherits this method even if it has its own NewStates and Recur, which may ignore Variant.
	DeltaVariants(states States) bool
}

// CheckDeltaVariants returns an [errors.ErrUnsupported] unless b may be given a [DeltaVariant]. It makes and releases empty states.
func CheckDeltaVariants(b Backend) error {
	if r, ok := b.(VariantRecurrent); ok {
		states, err := r.NewStates(StateLayout{Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Taps: 1})
		if err != nil {
			return err
		}
		defer states.Release()
		if r.DeltaVariants(states) {
			return nil
		}
	}
	return fault.Unsupported("a variant of the delta rule on %s; see backend.VariantRecurrent", b.Name())
}
