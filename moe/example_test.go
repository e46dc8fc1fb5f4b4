package moe_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/moe"
	"github.com/eaglet/eaglet/quant"
)

// The router sends a token to expert 0 if its first value is the larger, and else to expert 1.
// Expert 0 gives silu(x₀)·x₁ in the first column, and expert 1 gives silu(x₁)·x₀ in the second.
// silu(20) is 20 in float32.
func Example() {
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		log.Fatal(err)
	}
	load := func(cols int, values ...float32) backend.Weight {
		m, err := quant.FromFloats(values, cols, quant.F32)
		if err != nil {
			log.Fatal(err)
		}
		w, err := b.Load(m, backend.LoadOptions{})
		if err != nil {
			log.Fatal(err)
		}
		return w
	}
	block, err := moe.New(b, backend.Routing{Chosen: 1, Normalize: true, Scale: 1}, moe.Weights{
		Router: load(2, 0.1, 0, 0, 0.1),
		Experts: []backend.Expert{
			{Gate: load(2, 1, 0), Up: load(2, 0, 1), Down: load(1, 1, 0)},
			{Gate: load(2, 0, 1), Up: load(2, 1, 0), Down: load(1, 0, 1)},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	x, residual, out := b.Alloc(2, 2), b.Alloc(2, 2), make([]float32, 4)
	b.Write(x, []float32{20, 2, 3, 20})
	b.Write(residual, out) // Forward adds to it, and a new tensor is not zero
	block.Forward(residual, x)
	block.Release()
	if err := errors.Join(b.Read(context.Background(), residual, out), b.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.1f\n", out)
	// Output: [40.0 0.0 0.0 60.0]
}
