package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
)

var passRows = []int{1, 2, 4, 8, 64}

// A part is the same work in several layers, which take turns so that none stays in cache.
type part struct {
	name    string
	bytes   int // of one layer
	layers  []func(rows int)
	seconds [][]float64 // for each of passRows
}

// experts sends every row to the same eight, which is the most arithmetic for the bytes read.
func (w *weights) experts(format quant.Format) (func(rows int), int) {
	list, bytes := make([]backend.Expert, chosenExperts), 0
	for i := range list {
		var size int
		list[i].Gate, size = w.matrix(format, expertWidth, hidden)
		list[i].Up, _ = w.matrix(format, expertWidth, hidden)
		list[i].Down, _ = w.matrix(format, hidden, expertWidth)
		bytes += 3 * size
	}
	experts, err := w.NewExperts(list)
	w.err = cmp.Or(w.err, err)
	most := slices.Max(passRows)
	x, y := w.filled(most, hidden, gaussian), w.filled(most, hidden, gaussian)
	ids, shares := w.filled(most, chosenExperts, func(id int) float32 { return float32(id) }), w.filled(most, chosenExperts, gaussian)
	return func(rows int) {
		w.MixExperts(y.Slice(0, rows), x.Slice(0, rows), experts, backend.Choices{Experts: ids.Slice(0, rows), Weights: shares.Slice(0, rows)})
	}, bytes
}

// projections are those of attention, but for kv_b_proj.
func (w *weights) projections(format quant.Format) (func(rows int), int) {
	var products []func(rows int)
	bytes, most := 0, slices.Max(passRows)
	for _, shape := range [][2]int{{queryRank, hidden}, {latentWidth, hidden}, {queryWidth, queryRank}, {hidden, attentionWidth}} {
		weight, size := w.matrix(format, shape[0], shape[1])
		x, y := w.filled(most, shape[1], gaussian), w.Alloc(most, shape[0])
		bytes += size
		products = append(products, func(rows int) { w.MatMul(x.Slice(0, rows), backend.Product{Dst: y.Slice(0, rows), Weight: weight}) })
	}
	return func(rows int) {
		for _, product := range products {
			product(rows)
		}
	}, bytes
}

func newPart(name string, format quant.Format, layer func(quant.Format) (func(rows int), int)) *part {
	p := &part{name: fmt.Sprintf("%s in %s", name, format), seconds: make([][]float64, len(passRows))}
	for (len(p.layers)+1)*p.bytes <= codeBytes {
		run, bytes := layer(format)
		p.layers, p.bytes = append(p.layers, run), bytes
	}
	return p
}

// timeProducts takes its samples in turns, so that all share each change in the machine's speed.
func timeProducts(ctx context.Context, w *weights) (string, error) {
	parts := []*part{
		newPart("8 experts", quant.Int4, w.experts), newPart("8 experts", quant.MXFP4, w.experts),
		newPart("8 experts", quant.NVFP4, w.experts), newPart("projections", quant.FP8, w.projections),
	}
	if w.err != nil {
		return "", w.err
	}
	probe := measure.NewBandwidthProbe(*threads)
	var bandwidths []float64
	for repeat := range *repeats {
		bandwidths = append(bandwidths, probe.Measure())
		for _, p := range parts {
			for _, layer := range p.layers { // maps the pages
				layer(1)
			}
			for i, rows := range passRows {
				layer := p.layers[(repeat%2+i)%len(p.layers)]
				taken, err := seconds(ctx, w, func() { layer(rows) })
				if err != nil {
					return "", err
				}
				p.seconds[i] = append(p.seconds[i], taken)
			}
		}
	}
	bandwidth := measure.Median(bandwidths)
	text := fmt.Sprintf("memory reads at %.1f GB/s\npart\tMB\tone row, ms\tof bandwidth", bandwidth/1e9)
	for _, rows := range passRows[1:] {
		text += fmt.Sprintf("\t%d rows", rows)
	}
	for _, p := range parts {
		one := measure.Median(p.seconds[0])
		text += fmt.Sprintf("\n%s\t%d\t%.2f\t%.0f%%", p.name, p.bytes/1e6, 1e3*one, 100*float64(p.bytes)/one/bandwidth)
		for _, samples := range p.seconds[1:] {
			text += fmt.Sprintf("\t%.2fx", measure.Median(samples)/one)
		}
	}
	return text + "\n", nil
}
