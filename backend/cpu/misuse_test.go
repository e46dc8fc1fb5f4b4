package cpu_test

import (
	"errors"
	"testing"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/quant"
	"github.com/stretchr/testify/require"
)

func TestMistakesThatWouldGiveGarbageAreFaults(t *testing.T) {
	b, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	_, err = b.NewRotary(backend.RotaryTable{Frequencies: []float32{1}})
	require.ErrorContains(t, err, "a scale of 0")

	m, err := quant.FromFloats([]float32{1}, 1, quant.F32)
	require.NoError(t, err)
	w, err := b.Load(m, backend.LoadOptions{})
	require.NoError(t, err)
	experts, err := b.NewExperts([]backend.Expert{{Gate: w, Up: w, Down: w}})
	require.NoError(t, err)
	x := b.Alloc(1, 1)
	b.MatMul(x, backend.Product{Dst: x, Weight: w})
	b.Fail(errors.New("a later fault"))
	require.ErrorContains(t, b.Sync(t.Context()), "in MatMul, a destination overlaps")
	b.MixExperts(x, x, experts, backend.Choices{Experts: b.Alloc(1, 1), Weights: b.Alloc(1, 1)})
	require.ErrorContains(t, b.Sync(t.Context()), "in MixExperts, the destination overlaps")
	b.MatMul(x, backend.Product{Dst: b.Alloc(1, 1)})
	require.ErrorContains(t, b.Sync(t.Context()), "(weight) is missing")
	require.NoError(t, b.Close())
}
