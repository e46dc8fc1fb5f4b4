package picture

import (
	"encoding/binary"
	"math"
)

// Weights are fixed-point numbers. A weighted sum of bytes fits 32 bits, so two sums share a word, and one
// multiplication serves both. They begin at half a level, for rounding, and at an offset that keeps them positive.
const (
	precision = 22
	offset    = 256
	bothSums  = (offset<<precision + 1<<(precision-1)) * (1<<32 + 1)
)

func levels(sums uint64) (low, high byte) {
	return clip(int32(uint32(sums)>>precision) - offset), clip(int32(sums>>(32+precision)) - offset)
}

// taps are the weights of consecutive inputs in one output.
type taps struct {
	first   int
	weights []int32
}

// bicubic returns the taps of each output. The conversions to float64 keep the compiler from fusing
// operations, which would change the last bits.
func bicubic(inputs, outputs int) []taps {
	scale := float64(inputs) / float64(outputs)
	width := max(scale, 1)
	all := make([]taps, outputs)
	var exact []float64
	for i := range all {
		center := float64((float64(i) + 0.5) * scale)
		first, end := max(0, int(center-2*width+0.5)), min(inputs, int(center+2*width+0.5))
		sum := 0.0
		exact = exact[:0]
		for j := first; j < end; j++ {
			weight := cubic(math.Abs((float64(j) - center + 0.5) * (1 / width)))
			exact, sum = append(exact, weight), sum+weight
		}
		all[i] = taps{first, make([]int32, len(exact))}
		for j, weight := range exact {
			all[i].weights[j] = int32(math.Copysign(0.5, weight) + weight/sum*(1<<precision))
		}
	}
	return all
}

func cubic(t float64) float64 {
	switch {
	case t < 1:
		return float64((float64(1.5*t)-2.5)*t*t) + 1
	case t < 2:
		return (float64((float64((t-5)*t)+8)*t) - 4) * -0.5
	}
	return 0
}

// Resize returns the image at another size, as Pillow 11.3's bicubic filter does: along the rows, rounded
// to bytes, and then down the columns. It returns p itself if that has the size. Both sides must be positive.
func (p *RGB) Resize(width, height int) *RGB {
	if width == p.Width && height == p.Height {
		return p
	}
	resized, across, down := newRGB(width, height), bicubic(p.Width, width), bicubic(p.Height, height)
	inBands(height, p.Width*p.Height, func(from, to int) {
		narrowed := p.row
		if width != p.Width {
			narrowed = p.narrowedRows(across, down[from:to])
		}
		var rows [][]byte
		for y := from; y < to; y++ {
			rows = rows[:0]
			for i := range down[y].weights {
				rows = append(rows, narrowed(down[y].first+i))
			}
			blendRows(resized.row(y), rows, down[y].weights)
		}
	})
	return resized
}

// narrowedRows returns a function that gives the rows of p at the new width, in the order in which down
// reads them. It keeps only as many as one output needs.
func (p *RGB) narrowedRows(across, down []taps) func(y int) []byte {
	kept := 0
	for _, t := range down {
		kept = max(kept, len(t.weights)+1)
	}
	ring, pairs, next := newRGB(len(across), kept), make([][3]uint64, p.Width), down[0].first
	return func(y int) []byte {
		for ; next <= y; next += 2 {
			pairUp(pairs, p.row(next), p.row(min(next+1, p.Height-1)))
			blendPairs(ring.row(next%kept), ring.row((next+1)%kept), pairs, across)
		}
		return ring.row(y % kept)
	}
}

// pairUp puts each value of two rows into one word.
func pairUp(pairs [][3]uint64, upper, lower []byte) {
	for x := range pairs {
		a, b := upper[3*x:3*x+3], lower[3*x:3*x+3]
		pairs[x][0], pairs[x][1], pairs[x][2] = uint64(a[0])|uint64(b[0])<<32, uint64(a[1])|uint64(b[1])<<32, uint64(a[2])|uint64(b[2])<<32
	}
}

func blendPairs(upper, lower []byte, pairs [][3]uint64, across []taps) {
	for x, t := range across {
		r, g, b := uint64(bothSums), uint64(bothSums), uint64(bothSums)
		in := pairs[t.first:][:len(t.weights)]
		for i, weight := range t.weights {
			w := uint64(weight)
			r, g, b = r+w*in[i][0], g+w*in[i][1], b+w*in[i][2]
		}
		one, other := upper[3*x:3*x+3], lower[3*x:3*x+3]
		one[0], other[0] = levels(r)
		one[1], other[1] = levels(g)
		one[2], other[2] = levels(b)
	}
}

func blendRows(out []byte, rows [][]byte, weights []int32) {
	const pair = 0xff<<32 | 0xff
	rows = rows[:len(weights)]
	x := 0
	for ; x+8 <= len(out); x += 8 {
		a, b, c, d := uint64(bothSums), uint64(bothSums), uint64(bothSums), uint64(bothSums)
		for i, weight := range weights {
			w, in := uint64(weight), binary.LittleEndian.Uint64(rows[i][x:x+8])
			a, b, c, d = a+w*(in&pair), b+w*(in>>8&pair), c+w*(in>>16&pair), d+w*(in>>24&pair)
		}
		eight := out[x : x+8]
		eight[0], eight[4] = levels(a)
		eight[1], eight[5] = levels(b)
		eight[2], eight[6] = levels(c)
		eight[3], eight[7] = levels(d)
	}
	for ; x < len(out); x++ {
		sum := uint64(bothSums)
		for i, weight := range weights {
			sum += uint64(weight) * uint64(rows[i][x])
		}
		out[x], _ = levels(sum)
	}
}
