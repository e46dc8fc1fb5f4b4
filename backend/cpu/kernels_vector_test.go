//go:build (amd64 || arm64) && !purego

package cpu

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// A variant is a set whose kernels depend on whether the processor has dot products of bytes.
type variant struct {
	set       Instructions
	kernels   func(byteDot bool) *kernelSet
	available bool
}

type integerWeight struct {
	quant.Matrix
	backend.LoadOptions
}

// integerWeights returns each kind of weight that is multiplied as integers, with random codes and with its extreme ones.
func integerWeights(t *testing.T, rows, cols int) (all []integerWeight) {
	random := uniform(seeded(), rows*cols)
	sources := [][]float32{random, slices.Repeat([]float32{1}, rows*cols), slices.Repeat([]float32{-1}, rows*cols), slices.Repeat([]float32{7}, rows*cols)}
	for i := 0; i < rows*cols; i += columnGroup {
		sources[3][i] = -8 // which leaves the largest Int4 code to the others
	}
	for _, values := range sources {
		for _, format := range []quant.Format{quant.Int8, quant.Int4} {
			all = append(all, integerWeight{encoded(t, values, cols, quant.F32), backend.LoadOptions{Quantize: format}})
		}
	}
	for _, format := range []quant.Format{quant.Int4, quant.MXFP4, quant.NVFP4} {
		m, err := quant.Quantize(encoded(t, random, cols, quant.F32), quant.QuantizeOptions{Format: format})
		require.NoError(t, err)
		for _, codes := range [][]byte{m.Data, {0x00}, {0x77}, {0xff}} {
			m.Data = bytes.Repeat(codes, len(m.Data)/len(codes))
			for _, evict := range []func([]byte){nil, func([]byte) {}} {
				all = append(all, integerWeight{m, backend.LoadOptions{Arithmetic: backend.ArithmeticAuto, Evict: evict}})
			}
		}
	}
	return all
}

// One name promises the same bits. The kernels without dot products total in 16 bits, which extreme codes would overflow first.
func TestByteDotProductsChangeNoBit(t *testing.T) {
	const outputs, cols, mostTokens = 37, 5 * columnGroup, 13
	x := slices.Concat(slices.Repeat([]float32{1}, cols), slices.Repeat([]float32{-1}, cols), uniform(seeded(), (mostTokens-2)*cols))
	for _, v := range variants {
		t.Run(string(v.set), func(t *testing.T) {
			if !v.available || !slices.Contains(Available(), v.set) {
				t.Skip("the processor runs only one variant, or neither")
			}
			without, with := roomy(t, v.set, 1), roomy(t, v.set, 1)
			*without.kernels, *with.kernels = *v.kernels(false), *v.kernels(true)
			for kind, source := range integerWeights(t, outputs, cols) {
				load := func(b *Backend) *weight {
					w, err := b.Load(source.Matrix, source.LoadOptions)
					require.NoError(t, err)
					require.NotNil(t, w.(*weight).dots)
					return w.(*weight)
				}
				plain, dotted := load(without), load(with)
				for tokens := 1; tokens <= mostTokens; tokens++ {
					requireSameBits(t, multiplied(t, with, x[:tokens*cols], dotted), multiplied(t, without, x[:tokens*cols], plain),
						fmt.Sprintf("weight %d, %s, %d tokens", kind, plain.format, tokens))
				}
			}
		})
	}
}
