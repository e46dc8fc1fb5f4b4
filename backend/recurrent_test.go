package backend_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

var kimiLinear = backend.StateLayout{Layers: 20, Heads: 32, KeyDim: 128, ValueDim: 128, Taps: 4}

func TestStateSizes(t *testing.T) {
	const matrices, windows = 40 << 20, 20 * 3 * 3 * 4096 * 4
	require.Equal(t, matrices+windows, kimiLinear.StateBytes())

	unequal := backend.StateLayout{Layers: 7, Heads: 2, KeyDim: 3, ValueDim: 5, Taps: 2}
	require.Equal(t, 11, unequal.Channels())
	require.Equal(t, 15+11, unequal.HeadValues())
	require.Equal(t, 4*14*26, unequal.StateBytes())
	require.Equal(t, 4*14*(3+3+5+11), unequal.RecordBytes(), "k, g, u and a row of the window")
}

func TestStateLayoutCheck(t *testing.T) {
	require.NoError(t, kimiLinear.Check())
	require.NoError(t, backend.StateLayout{Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Taps: 1}.Check())
	for i := range 5 {
		for size, complaint := range map[int]string{0: "impossible", -1: "impossible", 1 << 24: "more than", math.MaxInt: "more than"} {
			l := kimiLinear
			*[]*int{&l.Layers, &l.Heads, &l.KeyDim, &l.ValueDim, &l.Taps}[i] = size
			require.ErrorContains(t, l.Check(), complaint, "%+v", l)
		}
	}
}

func moveOf(action backend.StateAction) func(slot int) backend.StateMove {
	return func(slot int) backend.StateMove { return backend.StateMove{Action: action, Slot: slot} }
}

var (
	restore, save   = moveOf(backend.Restore), moveOf(backend.Save)
	advance, replay = moveOf(backend.Advance), moveOf(backend.Replay)
	fromZeros       = restore(backend.NoSlot)
)

func TestCheckScriptsCountsTokens(t *testing.T) {
	const none, last = backend.NoSlot, backend.MaxSlots - 1
	for name, test := range map[string]struct {
		scripts []backend.Script
		tokens  int
	}{
		"no scripts":              {nil, 0},
		"only a commit":           {[]backend.Script{{restore(0), replay(0), replay(1), save(0)}}, 0},
		"its own slots again":     {[]backend.Script{{restore(0), replay(0), save(0), advance(0), restore(0), advance(0), save(0)}}, 2},
		"shared reading":          {[]backend.Script{{restore(0), replay(0), advance(1)}, {restore(0), replay(0), advance(2)}}, 2},
		"no slot is nobody's":     {[]backend.Script{{fromZeros, advance(none)}, {fromZeros, advance(none), advance(none)}}, 3},
		"a state is not a record": {[]backend.Script{{restore(3), save(3)}, {fromZeros, advance(3)}}, 1},
		"the last slots":          {[]backend.Script{{restore(last), advance(last)}}, 1},
	} {
		tokens, err := backend.CheckScripts(test.scripts)
		require.NoError(t, err, name)
		require.Equal(t, test.tokens, tokens, name)
	}
}

func TestCheckScriptsRefusesBadMoves(t *testing.T) {
	for _, bad := range []backend.Script{nil, {save(0)}, {advance(0), fromZeros}, {replay(0)}} {
		_, err := backend.CheckScripts([]backend.Script{{fromZeros}, bad})
		require.ErrorContains(t, err, "script 1 does not begin", "%v", bad)
	}
	for _, bad := range []backend.StateMove{
		save(backend.NoSlot), replay(backend.NoSlot), restore(-2), advance(-2), save(backend.MaxSlots), advance(backend.MaxSlots),
		{Action: backend.Restore - 1}, {Action: backend.Replay + 1},
	} {
		_, err := backend.CheckScripts([]backend.Script{{fromZeros}, {fromZeros, bad}})
		require.ErrorContains(t, err, "script 1 has the impossible move", "%v", bad)
	}
}

func TestCheckScriptsRefusesConflictsInAnyOrder(t *testing.T) {
	for _, scripts := range [][]backend.Script{
		{{fromZeros, save(2)}, {restore(2)}},
		{{fromZeros, save(2)}, {fromZeros, save(2)}},
		{{fromZeros, advance(2)}, {fromZeros, replay(2)}},
		{{fromZeros, advance(2)}, {fromZeros, advance(2)}},
		{{restore(2)}, {restore(2), save(2)}},
		{{fromZeros, advance(2), replay(2)}, {fromZeros, replay(2)}},
	} {
		for _, ordered := range [][]backend.Script{{scripts[0], {fromZeros}, scripts[1]}, {scripts[1], {fromZeros}, scripts[0]}} {
			_, err := backend.CheckScripts(ordered)
			require.ErrorContains(t, err, "script 2 conflicts", "%v", ordered)
		}
	}
}
