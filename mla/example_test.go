package mla_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/quant"
)

// With queries of zero, a token attends evenly to itself and to those before it. Values are the
// inputs, whose root mean square is already 1, so each token gets the mean of the inputs so far.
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
	config := mla.Config{Heads: 1, LatentRank: 2, PlainDim: 1, RotaryDim: 2, ValueDim: 2}
	table, err := config.RotaryTable()
	if err != nil {
		log.Fatal(err)
	}
	rotary, err := b.NewRotary(table)
	if err != nil {
		log.Fatal(err)
	}
	attention, err := mla.New(b, config, mla.Weights{
		Query:      load(2, 0, 0, 0, 0, 0, 0),
		LatentDown: load(2, 1, 0, 0, 1, 0, 0, 0, 0), // the latent vector, then the rotary key
		LatentNorm: load(2, 1, 1),
		LatentUp:   load(2, 0, 0, 1, 0, 0, 1), // the key, then the value
		Output:     load(2, 1, 0, 0, 1),
	}, rotary)
	if err != nil {
		log.Fatal(err)
	}
	cache, err := b.NewCache(config.CacheLayout(1, 1, quant.F32))
	if err != nil {
		log.Fatal(err)
	}

	// One sequence, in page 0, brings a chain of two tokens.
	plan := b.Plan(backend.Batch{{Pages: []int{0}, Parents: []int{-1, 0}, New: 2}})
	x, residual, out := b.Alloc(2, 2), b.Alloc(2, 2), make([]float32, 4)
	b.Write(x, []float32{1, 1, 1, -1})
	b.Write(residual, out) // Forward adds to it, and a new tensor is not zero
	attention.Forward(residual, x, backend.CacheLayer{Cache: cache, Plan: plan})
	if err := errors.Join(b.Read(context.Background(), residual, out), b.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f\n", out)
	// Output: [1.00 1.00 1.00 0.00]
}
