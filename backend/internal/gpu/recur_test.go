package gpu_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// A recurrence runs scripts on random weights and inputs, which are the same on every backend.
type recurrence struct {
	backend.Backend
	backend.Recurrent
	t       *testing.T
	layout  backend.StateLayout
	states  backend.States
	weights backend.DeltaWeights
	random  *rand.Rand
}

func newRecurrence(t *testing.T, b backend.Backend, l backend.StateLayout) *recurrence {
	r := &recurrence{Backend: b, Recurrent: b.(backend.Recurrent), t: t, layout: l, random: rand.New(rand.NewPCG(1, 2))}
	var err error
	r.states, err = r.NewStates(l)
	require.NoError(t, err)
	vector := func(size int, mean float32) backend.Weight {
		w, err := b.Load(floats(t, r.values(size, mean), size, quant.F32), backend.LoadOptions{})
		require.NoError(t, err)
		return w
	}
	keys, values := l.Heads*l.KeyDim, l.Heads*l.ValueDim
	r.weights = backend.DeltaWeights{
		QueryTaps: vector(keys*l.Taps, 0), KeyTaps: vector(keys*l.Taps, 0), ValueTaps: vector(values*l.Taps, 0),
		Rate: vector(l.Heads, -1), Bias: vector(keys, -2), Norm: vector(l.ValueDim, 1), Epsilon: 1e-5,
	}
	return r
}

func (r *recurrence) values(count int, mean float32) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = mean + 2*r.random.Float32() - 1
	}
	return values
}

// pass returns the outputs of the last layer.
func (r *recurrence) pass(scripts ...backend.Script) []float32 {
	tokens, err := backend.CheckScripts(scripts)
	require.NoError(r.t, err)
	plan, l := r.PlanStates(r.states, scripts), r.layout
	defer plan.Release()
	var tensors []backend.Tensor
	defer func() { r.Free(tensors...) }()
	input := func(headCols int) backend.Tensor {
		x := r.Alloc(tokens, l.Heads*headCols)
		r.Write(x, r.values(tokens*l.Heads*headCols, 0))
		tensors = append(tensors, x)
		return x
	}
	dst, inputs := input(l.ValueDim), backend.DeltaInputs{
		Query: input(l.KeyDim), Key: input(l.KeyDim), Value: input(l.ValueDim), Decay: input(l.KeyDim), Strength: input(1), Gate: input(l.ValueDim),
	}
	for layer := range l.Layers {
		r.Recur(plan, layer, dst, inputs, r.weights)
	}
	return read(r.t, r, dst)
}

func (r *recurrence) state(slot int) []float32 {
	dst := r.Alloc(r.layout.Heads, r.layout.HeadValues())
	defer r.Free(dst)
	r.RecallState(dst, r.states, r.layout.Layers-1, slot)
	return read(r.t, r, dst)
}

func moves(action backend.StateAction, slots ...int) (script backend.Script) {
	for _, slot := range slots {
		script = append(script, backend.StateMove{Action: action, Slot: slot})
	}
	return script
}

// The scripts overwrite what they have read, in every order, and replay records on states that did not make them.
func TestRandomScriptsAgreeWithTheCPU(t *testing.T) {
	const passes, sequences, slotsEach, longest = 6, 2, 3, 40
	// Sums of up to 128 terms, whose errors fade with the state.
	const tolerance = 128 * 0x1p-24
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		for _, l := range []backend.StateLayout{
			{Layers: 2, Heads: 2, KeyDim: 128, ValueDim: 128, Taps: 4},
			{Layers: 1, Heads: 3, KeyDim: 127, ValueDim: 33, Taps: 8},
			{Layers: 2, Heads: 1, KeyDim: 6, ValueDim: 125, Taps: 5},
			{Layers: 1, Heads: 2, KeyDim: 65, ValueDim: 7, Taps: 1},
		} {
			card, host := newRecurrence(t, b, l), newRecurrence(t, fixture.CPU(t, cpu.Options{}), l)
			random, scripts := rand.New(rand.NewPCG(3, uint64(l.Taps))), make([]backend.Script, sequences)
			for pass := range passes {
				for i := range scripts {
					own := []int{slotsEach * i, slotsEach*i + 1, slotsEach*i + 2}
					scripts[i] = moves(backend.Restore, own[pass%slotsEach])
					if pass == 0 {
						scripts[i] = slices.Concat(moves(backend.Restore, backend.NoSlot), moves(backend.Advance, own...), moves(backend.Save, own...))
					}
					for range random.IntN(longest) {
						move := backend.StateMove{Action: backend.StateAction(random.IntN(4)), Slot: own[random.IntN(slotsEach)]}
						if (move.Action == backend.Restore || move.Action == backend.Advance) && random.IntN(4) == 0 {
							move.Slot = backend.NoSlot
						}
						scripts[i] = append(scripts[i], move)
					}
					scripts[i] = slices.Concat(scripts[i], moves(backend.Advance, backend.NoSlot), moves(backend.Save, own[0]))
				}
				require.Less(t, relativeError(card.pass(scripts...), host.pass(scripts...)), tolerance, "%+v, pass %d", l, pass)
				for slot := range sequences * slotsEach {
					got, want := card.state(slot), host.state(slot)
					if !slices.Equal(got, want) { // as zeros are, which have no relative error
						require.Less(t, relativeError(got, want), tolerance, "%+v, pass %d, slot %d", l, pass, slot)
					}
				}
			}
		}
	})
}

func TestRoundsReplayOneGraphWhateverTheirScripts(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const warmUps, rounds, layers, depth = 3, 20, 2, 4
		d, l := v.standIn(t), backend.StateLayout{Layers: layers, Heads: 2, KeyDim: 8, ValueDim: 8, Taps: 4}
		graphed := newRecurrence(t, v.openOn(t, d, backend.GPUOptions{}), l)
		direct := newRecurrence(t, v.openOn(t, v.standIn(t), backend.GPUOptions{NoGraphs: true}), l)
		var calls func(driver.Function) int
		var kernelsBefore int
		records := []int{0, 1, 2, 3}
		for round := range warmUps + rounds {
			if round == warmUps {
				calls, kernelsBefore = v.calls(d), d.KernelsRun()
			}
			saves := []int{round}
			if round%3 == 2 {
				saves = append(saves, 100+round)
			}
			script := slices.Concat(moves(backend.Restore, round-1), moves(backend.Replay, records[:round%(depth+1)]...),
				moves(backend.Advance, backend.NoSlot), moves(backend.Save, saves...))
			records = append(records[1:], depth+round)
			script = append(script, moves(backend.Advance, records...)...)
			require.Equal(t, direct.pass(script), graphed.pass(script), "round %d", round)
		}
		require.Equal(t, rounds, calls(driver.LaunchGraph))
		require.Zero(t, calls(driver.Launch)+calls(driver.Instantiate))
		const copies = 7 + 1
		require.Equal(t, rounds*(copies+3*layers), d.KernelsRun()-kernelsBefore)
	})
}

func TestStatesBeyondTheKernelsAreRefused(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{}).(backend.Recurrent)
		for _, l := range []backend.StateLayout{
			{Layers: 1, Heads: 1, KeyDim: 129, ValueDim: 1, Taps: 1},
			{Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 129, Taps: 1},
			{Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Taps: 9},
			{Layers: 1, Heads: 1 << 16, KeyDim: 1, ValueDim: 1, Taps: 1},
		} {
			_, err := b.NewStates(l)
			require.ErrorIs(t, err, errors.ErrUnsupported, "%+v", l)
		}
	})
}

func TestStatesAreClaimedAtFirstUse(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, _ := v.smallCard(t)
		l := backend.StateLayout{Layers: 8, Heads: 8, KeyDim: 128, ValueDim: 128, Taps: 4}
		r, free := newRecurrence(t, b, l), b.(backend.Bounded).FreeMemory
		first := slices.Concat(moves(backend.Restore, backend.NoSlot), moves(backend.Advance, 9000), moves(backend.Save, 7000))
		before := free()
		r.PlanStates(r.states, []backend.Script{first}).Release()
		require.EqualValues(t, l.StateBytes()+l.RecordBytes(), before-free())
		r.pass(first)
		want := r.state(7000)

		var full *backend.MemoryError
		before = free()
		r.PlanStates(r.states, []backend.Script{slices.Concat(moves(backend.Restore, 7000), moves(backend.Save, 0, 1, 2))}).Release()
		require.ErrorAs(t, b.Sync(t.Context()), &full)
		require.Equal(t, backend.MemoryError{Needed: int64(l.StateBytes()), Free: before - 2*int64(l.StateBytes())}, *full)

		// A prompt's scratch does not fit either, and then nothing is written.
		const tokens = 128
		prompt := slices.Concat(moves(backend.Restore, 7000), moves(backend.Advance, slices.Repeat([]int{backend.NoSlot}, tokens)...), moves(backend.Save, 7000))
		x, dst := b.Alloc(tokens, l.Heads*l.KeyDim), b.Alloc(tokens, l.Heads*l.ValueDim)
		require.NoError(t, b.Sync(t.Context()))
		r.Recur(r.PlanStates(r.states, []backend.Script{prompt}), l.Layers-1, dst,
			backend.DeltaInputs{Query: x, Key: x, Value: x, Decay: x, Strength: x.Columns(0, l.Heads), Gate: x}, r.weights)
		require.ErrorAs(t, b.Sync(t.Context()), &full)
		b.Free(x, dst)
		require.True(t, slices.Equal(want, r.state(7000)))

		r.states.Release()
		require.Equal(t, before+int64(l.StateBytes()+l.RecordBytes()), free())
	})
}
