package op_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

func ExampleRun() {
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := op.Check(b, op.Scale{}); err != nil {
		log.Fatal(err)
	}
	x, values := b.Alloc(1, 3), []float32{1, 2, 3}
	b.Write(x, values)
	op.Run(b, op.Scale{Dst: x, Src: x, Factor: 0.5, Accumulate: true})
	fmt.Println(errors.Join(b.Read(context.Background(), x, values), b.Close()), values)
	// Output: <nil> [1.5 3 4.5]
}

func TestABackendWithoutOperationsRefusesThem(t *testing.T) {
	b := struct{ backend.Backend }{fixture.CPU(t, cpu.Options{Threads: 1})}
	err := op.Check(b, op.Attention{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "op.Attention on cpu")

	x := b.Alloc(1, 1)
	op.Run(b, op.Scale{Dst: x, Src: x})
	require.Error(t, b.Sync(t.Context()))
}

// With equal scores a token gets the mean of what it sees, and each value here is its position.
func meansOfWhatIsSeen(t *testing.T, a op.Attention) []float32 {
	b := fixture.CPU(t, cpu.Options{Threads: 1})
	cache, err := b.NewCache(backend.CacheLayout{Pages: 1, Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Format: quant.F32})
	require.NoError(t, err)
	at := backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{{Pages: []int{0}, Parents: []int{-1, 0, 1, 0, 3, 4}, New: 6}})}
	zeros, x, values := b.Alloc(6, 1), b.Alloc(6, 1), []float32{0, 1, 2, 1, 2, 3}
	b.Write(zeros, make([]float32, 6))
	b.Write(x, values)
	b.Store(at, zeros, x)
	a.At, a.Dst, a.Queries, a.Scale = at, x, zeros, 1
	op.Run(b, a)
	require.NoError(t, b.Read(t.Context(), x, values))
	return values
}

func TestAWindowCountsTheTokenItself(t *testing.T) {
	require.Equal(t, []float32{0, 0.5, 1.5, 0.5, 1.5, 2.5}, meansOfWhatIsSeen(t, op.Attention{Window: 2}))
}

func TestABlockEndsWithItsChain(t *testing.T) {
	for window, want := range map[int][]float32{0: {1, 1, 1, 1.5, 1.5, 1.5}, 2: {0.5, 1, 1.5, 1, 2, 2.5}} {
		require.Equal(t, want, meansOfWhatIsSeen(t, op.Attention{Window: window, Ahead: true}), window)
	}
}

func TestAnOperationWithoutOptionsRunsOnAnyBackend(t *testing.T) {
	b := struct{ backend.Backend }{fixture.CPU(t, cpu.Options{Threads: 1})}
	gate, up, got := b.Alloc(1, 1), b.Alloc(1, 1), []float32{100}
	b.Write(gate, got)
	b.Write(up, []float32{2})
	op.Run(b, op.Activate{Dst: gate, Gate: gate, Up: up})
	require.NoError(t, b.Read(t.Context(), gate, got))
	require.Equal(t, []float32{200}, got)
}

// The values are from the formulas of gpt-oss and of Kimi K3, in Python.
func TestActivationsOfPublishedModels(t *testing.T) {
	b := fixture.CPU(t, cpu.Options{Threads: 1})
	for activation, want := range map[op.Activation][]float32{
		{Limit: 7, Alpha: 1.702, UpOffset: 1}: {20.99986, -1.602542e-05, -5.074775, 15.48527},
		{GateCap: 4, UpCap: 25}:               {7.806596, -0.0100608, -14.92658, 12.5979},
	} {
		gate, up, got := b.Alloc(1, 4), b.Alloc(1, 4), make([]float32, 4)
		b.Write(gate, []float32{9, -9, 1, 2})
		b.Write(up, []float32{2, 30, -30, 8})
		op.Run(b, op.Activate{Dst: gate, Gate: gate, Up: up, Activation: activation})
		require.NoError(t, b.Read(t.Context(), gate, got))
		require.InEpsilonSlice(t, want, got, 1e-5)
	}
}
