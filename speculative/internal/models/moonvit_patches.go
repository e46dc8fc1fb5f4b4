package models

import (
	"math"

	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// This file has what the host computes of an image for MoonViT: its size, its patches and their positions.

// Token returns the id that stands in a prompt for each of an image's tokens.
func (v *Vision) Token() int { return int(v.Placeholder) }

// Tokens returns how many tokens an image of that size takes.
func (v *Vision) Tokens(width, height int) int {
	width, height = v.padded(v.resized(width, height))
	return (width / v.tokenSide()) * (height / v.tokenSide())
}

// Fit shrinks an image to the limits, and pads it with black on the right and below to whole tokens. It may return p
// itself.
func (v *Vision) Fit(p *picture.RGB) *picture.RGB {
	if width, height := v.resized(p.Width, p.Height); width != p.Width || height != p.Height {
		p = p.Resize(width, height)
	}
	width, height := v.padded(p.Width, p.Height)
	if width == p.Width && height == p.Height {
		return p
	}
	fitted := &picture.RGB{Width: width, Height: height, Pix: make([]byte, channels*width*height)}
	for y := range p.Height {
		copy(fitted.Pix[channels*width*y:], p.Pix[channels*p.Width*y:][:channels*p.Width])
	}
	return fitted
}

// tokenSide is in pixels.
func (v *Vision) tokenSide() int { return int(v.PatchSize) * v.Merge[0] }

func (v *Vision) patchesInToken() int { return v.Merge[0] * v.Merge[0] }

func (v *Vision) patchValues() int { return channels * int(v.PatchSize*v.PatchSize) }

func (v *Vision) resized(width, height int) (int, int) {
	patch := int(v.PatchSize)
	side, patches := float64(v.processor.MostOnASide)*float64(patch), float64(max(width/patch, 1))*float64(max(height/patch, 1))
	scale := min(1, math.Sqrt(float64(v.processor.MostPatches)/patches), side/float64(max(width, height, 1)))
	scaled := func(length int) int { return int(min(max(float64(length)*scale, 1), side)) }
	return scaled(width), scaled(height)
}

func (v *Vision) padded(width, height int) (int, int) {
	side := v.tokenSide()
	return (width + side - 1) / side * side, (height + side - 1) / side * side
}

// A patchGrid is a fitted image. Attention does not depend on the order of its patches, so they are numbered token by
// token. Each token's patches then lie side by side for the projector.
type patchGrid struct {
	*Vision
	image      *picture.RGB
	rows, cols int
}

func (v *Vision) grid(fitted *picture.RGB) patchGrid {
	return patchGrid{v, fitted, fitted.Height / int(v.PatchSize), fitted.Width / int(v.PatchSize)}
}

func (g patchGrid) locate(patch int) (row, col int) {
	merge := g.Merge[0]
	token, within, across := patch/g.patchesInToken(), patch%g.patchesInToken(), g.cols/merge
	return token/across*merge + within/merge, token%across*merge + within%merge
}

// pixels returns a row for each patch from first up to end, channel by channel and then row by row.
func (g patchGrid) pixels(first, end int) []float32 {
	var levels [channels][math.MaxUint8 + 1]float32
	for c := range levels {
		for level := range levels[c] {
			levels[c][level] = float32((float64(level)/math.MaxUint8 - g.processor.Mean[c]) / g.processor.Deviation[c])
		}
	}
	side, values := int(g.PatchSize), make([]float32, 0, (end-first)*g.patchValues())
	for patch := first; patch < end; patch++ {
		row, col := g.locate(patch)
		for c := range levels {
			for y := range side {
				line := g.image.Pix[channels*side*col+channels*g.image.Width*(side*row+y):]
				for x := range side {
					values = append(values, levels[c][line[channels*x+c]])
				}
			}
		}
	}
	return values
}

// turns returns a row of cosines and sines for each patch. Each frequency turns one pair by the column, and the next by the row.
func (g patchGrid) turns(first, end int) []float32 {
	frequencies := make([]float32, g.HiddenSize/g.Heads/4)
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(g.Rope.Theta, -float64(i)/float64(len(frequencies))))
	}
	values := make([]float32, 0, (end-first)*4*len(frequencies))
	for patch := first; patch < end; patch++ {
		row, col := g.locate(patch)
		for _, frequency := range frequencies {
			for _, position := range [...]int{col, row} {
				sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
				values = append(values, float32(cos), float32(sin))
			}
		}
	}
	return values
}

// positions returns a row for each patch from the learned table, resampled to the grid.
func (g patchGrid) positions(table []float32, first, end int) []float32 {
	hidden, tableCols := int(g.HiddenSize), int(g.TableCols)
	values, line := make([]float32, (end-first)*hidden), make([]float32, tableCols*hidden)
	// A line is the table resampled to one row of the grid. Only the columns that are read are computed, and only once.
	firstRow, _ := g.locate(first)
	lastRow, _ := g.locate(end - 1)
	merge := g.Merge[0]
	for row := firstRow; row <= lastRow; row++ {
		down, ready := cubicTaps(row, g.rows, int(g.TableRows)), make([]bool, tableCols)
		for col := range g.cols {
			patch := (row/merge*(g.cols/merge)+col/merge)*g.patchesInToken() + row%merge*merge + col%merge
			if patch < first || patch >= end {
				continue
			}
			across := cubicTaps(col, g.cols, tableCols)
			for _, i := range across.indices {
				if !ready[i] {
					down.apply(line[i*hidden:][:hidden], table[i*hidden:], tableCols*hidden)
					ready[i] = true
				}
			}
			across.apply(values[(patch-first)*hidden:][:hidden], line, hidden)
		}
	}
	return values
}

// taps are the four samples that an interpolated value is a weighted sum of.
type taps struct {
	indices [4]int
	weights [4]float32
}

// cubicTaps returns the taps for output i of PyTorch's bicubic interpolation. Unlike Pillow's, it has another
// parameter, repeats the edge, and never widens its filter.
func cubicTaps(i, count, samples int) (t taps) {
	const a = -0.75
	centre := (float64(i)+0.5)*float64(samples)/float64(count) - 0.5
	for n := range t.indices {
		index := int(math.Floor(centre)) - 1 + n
		d := math.Abs(centre - float64(index))
		weight := a * (((d-5)*d+8)*d - 4)
		if d < 1 {
			weight = ((a+2)*d-(a+3))*d*d + 1
		}
		t.indices[n], t.weights[n] = min(max(index, 0), samples-1), float32(weight)
	}
	return t
}

// apply takes samples that are rows as long as dst, stride apart.
func (t taps) apply(dst, samples []float32, stride int) {
	row := func(n int) []float32 { return samples[t.indices[n]*stride:][:len(dst)] }
	first, second, third, fourth := row(0), row(1), row(2), row(3)
	for i := range dst {
		dst[i] = t.weights[0]*first[i] + t.weights[1]*second[i] + t.weights[2]*third[i] + t.weights[3]*fourth[i]
	}
}
