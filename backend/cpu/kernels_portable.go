package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

const portableTileRows, portableInputRows, portableStripRows = 4, 8, 16

// portableKernels does what the assembly does, in plain Go.
func portableKernels() *kernelSet {
	k := &kernelSet{
		instructions: Portable, tileRows: portableTileRows, lanes: 1, stripRows: portableStripRows,
		sumLanes: func(dst, partial []float32) { copy(dst, partial) },
		prefetch: func([]byte) {},
		addRows:  addRowsPortable, scaleRows: scaleRowsPortable, swiGLU: swiGLUPortable, exponentiate: exponentiatePortable,
		addProducts: addProductsPortable, sigmoidGate: sigmoidGatePortable, decays: decaysPortable, boundedDecays: boundedDecaysPortable, correct: correctPortable,
		scaleEach: scaleEachPortable, sumOfProducts: sumOfProductsPortable, rotate: rotatePortable, rotateAdjacent: rotateAdjacentPortable,
		roundInt8: roundGroupsPortable(quant.RoundInt8), roundInt4: roundGroupsPortable(quant.RoundInt4),
		dotInt8:  stripKernels{byRows: byRowCount(func(c *stripCall, rows int) { dotStripPortable(c, rows, quant.Int8) })},
		dotInt4:  stripKernels{byRows: byRowCount(func(c *stripCall, rows int) { dotStripPortable(c, rows, quant.Int4) })},
		clamp:    clampPortable,
		widenFP8: widenFP8Portable, zeroOffsets: zeroOffsetsPortable,
		widenE8M0: func(dst []float32, src []byte) { decode(dst, src, quant.E8M0) },
	}
	k.widen = forFormats(func(format quant.Format) func([]float32, []byte) {
		return func(dst []float32, src []byte) { decode(dst, src, format) }
	})
	k.narrow = forFormats(func(format quant.Format) func([]byte, []float32) {
		return func(dst []byte, src []float32) { encode(dst, src, format) }
	})
	k.dot = forFormats(func(format quant.Format) []func(*dotCall) {
		return byRowCount(func(c *dotCall, rows int) { dotPortable(c, rows, format) })
	})
	k.combine = forFormats(func(format quant.Format) []func(*combineCall) {
		return byRowCount(func(c *combineCall, rows int) { combinePortable(c, rows, format) })
	})
	return k
}

func forFormats[T any](kernel func(quant.Format) T) byFormat[T] {
	return byFormat[T]{kernel(quant.F32), kernel(quant.F16), kernel(quant.BF16)}
}

func byRowCount[Call any](kernel func(c Call, rows int)) []func(Call) {
	kernels := make([]func(Call), portableInputRows)
	for i := range kernels {
		kernels[i] = func(c Call) { kernel(c, i+1) }
	}
	return kernels
}

// decode and encode cannot fail: formats are checked at load, and the lengths agree.
func decode(dst []float32, src []byte, format quant.Format) {
	_ = quant.Decode(dst, src[:len(dst)*format.FloatBytes()], format)
}

func encode(dst []byte, src []float32, format quant.Format) {
	_ = quant.Encode(dst[:len(src)*format.FloatBytes()], src, format)
}

func dotPortable(c *dotCall, rows int, format quant.Format) {
	const block = 8 * columnGroup
	var w [portableTileRows][block]float32
	for tile := range c.tiles {
		first := tile * c.step
		for col := 0; col < c.cols; col += block {
			cols := min(block, c.cols-col)
			for i := range w {
				decode(w[i][:cols], c.weights[(first+i*c.spread)*c.weightStride+col*format.FloatBytes():], format)
			}
			for r := range rows {
				sums, gap := c.sums[r*c.sumsStride+first:], c.spread
				var s0, s1, s2, s3 float32
				if col > 0 || c.resume {
					s0, s1, s2, s3 = sums[0], sums[gap], sums[2*gap], sums[3*gap]
				}
				for k, x := range c.x[r*c.xStride+col:][:cols] {
					s0, s1, s2, s3 = s0+w[0][k]*x, s1+w[1][k]*x, s2+w[2][k]*x, s3+w[3][k]*x
				}
				sums[0], sums[gap], sums[2*gap], sums[3*gap] = s0, s1, s2, s3
			}
		}
	}
}

func combinePortable(c *combineCall, rows int, format quant.Format) {
	var values [columnGroup]float32
	for term := range c.terms {
		for col := 0; col < c.cols; col += columnGroup {
			decode(values[:], c.matrix[term*c.matrixStride+col*format.FloatBytes():], format)
			for r := range rows {
				factor, sums := c.factors[r*c.factorStride+term], c.sums[r*c.sumsStride+col:][:columnGroup]
				for i, value := range &values {
					sums[i] += factor * value
				}
			}
		}
	}
}

// dotStripPortable takes a whole strip, with a scale for each group.
func dotStripPortable(c *stripCall, rows int, format quant.Format) {
	groupBytes := 4 * groupWords(format) * portableStripRows
	weights, scales := unsafe.Slice(c.weights, c.groups*groupBytes), unsafe.Slice(c.scales, c.groups*portableStripRows)
	for i, x := range unsafe.Slice((*int8Group)(unsafe.Pointer(c.x)), c.groups*rows) {
		group, sums := i/rows, (*[portableStripRows]float32)(unsafe.Add(unsafe.Pointer(c.sums), i%rows*c.sumsBytes))
		for row := range sums {
			var total int32
			for place, code := range &x.codes {
				total += int32(code) * stripCode(weights[group*groupBytes+4*row:], place, format)
			}
			sums[row] += float32(total) * (scales[group*portableStripRows+row] * x.scale)
		}
	}
}

// stripCode returns the weight that meets the code at a place in an int8Group.
func stripCode(words []byte, place int, format quant.Format) int32 {
	const stride = 4 * portableStripRows
	if format == quant.Int8 {
		return int32(int8(words[place/4*stride+place%4]))
	}
	return int32(words[place/8*stride+place%4]>>(place&4)&0xf) - 8
}

func widenFP8Portable(dst []float32, src []byte, factor float32) {
	decode(dst, src, quant.FP8)
	for i := range dst {
		dst[i] *= factor
	}
}

func zeroOffsetsPortable(dst, scales []float32, zeros []byte, shift int) {
	for i := range dst {
		dst[i] = float32(8-int(zeros[4*i+shift/8]>>(shift%8)&0xf)) * scales[i]
	}
}

func addRowsPortable(dst, src matrix, factor float32) {
	for i := range dst.rows {
		sums, values := dst.row(i), src.row(i)
		for j := range sums {
			sums[j] += float32(values[j] * factor)
		}
	}
}

func scaleRowsPortable(dst, src matrix, factor float32) {
	for i := range dst.rows {
		products, values := dst.row(i), src.row(i)
		for j := range products {
			products[j] = values[j] * factor
		}
	}
}

func scaleEachPortable(dst, src, scales []float32, factor float32) {
	for i := range dst {
		dst[i] = src[i] * factor * scales[i]
	}
}

func sumOfProductsPortable(x, y []float32) float32 {
	var s0, s1, s2, s3 float32
	for ; len(x) >= 4; x, y = x[4:], y[4:] {
		s0, s1, s2, s3 = s0+x[0]*y[0], s1+x[1]*y[1], s2+x[2]*y[2], s3+x[3]*y[3]
	}
	for i, value := range x {
		s0 += value * y[i]
	}
	return (s0 + s1) + (s2 + s3)
}

// turned converts its products so that they are not fused.
func turned(first, second, cos, sin float32) (float32, float32) {
	return float32(first*cos) - float32(second*sin), float32(second*cos) + float32(first*sin)
}

func rotatePortable(first, second, cos, sin []float32) {
	for i := range first {
		first[i], second[i] = turned(first[i], second[i], cos[i], sin[i])
	}
}

func rotateAdjacentPortable(x, turns []float32) {
	for i := 0; i < len(x); i += 2 {
		x[i], x[i+1] = turned(x[i], x[i+1], turns[i], turns[i+1])
	}
}

func swiGLUPortable(dst, gate, up []float32) {
	for i := range dst {
		dst[i] = gate[i] / (1 + float32(math.Exp(float64(-gate[i])))) * up[i]
	}
}

func clampPortable(dst, src []float32, least, most, offset float32) {
	for i := range dst {
		dst[i] = min(max(src[i], least), most) + offset
	}
}

func addProductsPortable(dst, x, y []float32) {
	for i := range dst {
		dst[i] += x[i] * y[i]
	}
}

func sigmoidGatePortable(dst, gate, up []float32) {
	for i := range dst {
		dst[i] = sigmoid(gate[i]) * up[i]
	}
}

func boundedDecaysPortable(dst, x, bias []float32, rate, floor float32) {
	for i := range dst {
		dst[i] = decayBy(float64(floor) / (1 + math.Exp(-float64(rate)*float64(x[i]+bias[i]))))
	}
}

func decayBy(exponent float64) float32 {
	const leastExponent = -60 // since subnormal products are slow
	if exponent < leastExponent {
		return 0
	}
	return float32(math.Exp(exponent))
}

func decaysPortable(dst, x, bias []float32, rate float32) {
	for i := range dst {
		z := float64(x[i] + bias[i])
		dst[i] = decayBy(-float64(rate) * (max(z, 0) + math.Log1p(math.Exp(-math.Abs(z)))))
	}
}

func correctPortable(dst, src, decay, key, correction []float32) {
	for row := range decay {
		from, to := src[row*columnGroup:][:columnGroup], dst[row*columnGroup:][:columnGroup]
		for i, u := range correction[:columnGroup] {
			to[i] = from[i]*decay[row] + key[row]*u
		}
	}
}

func exponentiatePortable(x []float32, scale float32) float32 {
	largest, sum := slices.Max(x), 0.0
	for i := range x {
		x[i] = float32(math.Exp(float64((x[i] - largest) * scale)))
		sum += float64(x[i])
	}
	return float32(sum)
}

func roundGroupsPortable(round func(*[columnGroup]float32) ([columnGroup]int8, float32)) func([]int8Group, []float32, int, int32) {
	return func(dst []int8Group, src []float32, step int, bias int32) {
		for i := range len(src) / columnGroup {
			codes, scale := round((*[columnGroup]float32)(src[i*columnGroup:]))
			group := int8Group{scale: scale}
			for col, code := range codes {
				group.codes[col&^7+col%2*4+col%8/2] = code
				group.halfOffsets[2*col/columnGroup] -= bias * int32(code)
			}
			group.offset = group.halfOffsets[0] + group.halfOffsets[1]
			dst[i*step] = group
		}
	}
}
