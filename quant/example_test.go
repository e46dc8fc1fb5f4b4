package quant_test

import (
	"fmt"
	"log"

	"github.com/eaglet/eaglet/quant"
)

// MXFP4 has the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6, times a power of two: here 1 for the
// first row and 8 for the second. Each row takes two bytes of codes and one of scale.
func ExampleQuantize() {
	m, err := quant.FromFloats([]float32{
		0.4, -1.4, 2.8, 6,
		3, -11, 22, 48,
	}, 4, quant.F32)
	if err != nil {
		log.Fatal(err)
	}
	packed, err := quant.Quantize(m, quant.QuantizeOptions{Format: quant.MXFP4})
	if err != nil {
		log.Fatal(err)
	}
	values, err := packed.Floats()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values, "in", packed.Size(), "bytes")
	// Output: [0.5 -1.5 3 6 4 -12 24 48] in 6 bytes
}
