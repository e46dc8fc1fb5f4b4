//go:build !purego

package cpu

import (
	"fmt"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Both kinds of integer kernel go by the name NEON, which promises the same bits.
func TestSDOTChangesNoBit(t *testing.T) {
	if !cpu.ARM64.HasASIMDDP {
		t.Skip("the processor has no SDOT")
	}
	const outputs, cols = 37, 5 * columnGroup
	multiply := func(dotProduct bool, format quant.Format, rows int) []float32 {
		b, random := start(t, NEON, 1), seeded()
		*b.kernels = *neonKernels(dotProduct)
		weight := loaded(t, b, encoded(t, uniform(random, outputs*cols), cols, quant.F32), format)
		dst := b.Alloc(rows, outputs)
		b.MatMul(tensorOf(b, uniform(random, rows*cols), cols), backend.Product{Dst: dst, Weight: weight})
		return valuesOf(t, b, dst)
	}
	for _, format := range []quant.Format{quant.Int8, quant.Int4} {
		for rows := 1; rows <= 9; rows++ {
			requireSameBits(t, multiply(false, format, rows), multiply(true, format, rows), fmt.Sprint(format, ", rows: ", rows))
		}
	}
}
