package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/madeup"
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

func experts(w *madeup.Maker, format quant.Format) func(rows int) {
	return w.Mixture(format, w.Gaussian(slices.Max(passRows), w.Sizes.Hidden))
}

// projections are those of attention, but for kv_b_proj.
func projections(w *madeup.Maker, format quant.Format) func(rows int) {
	var products []func(rows int)
	s, most := w.Sizes, slices.Max(passRows)
	for _, shape := range [][2]int{{s.QueryRank, s.Hidden}, {s.LatentWidth(), s.Hidden}, {s.QueryWidth(), s.QueryRank}, {s.Hidden, s.AttentionWidth()}} {
		products = append(products, w.Products(format, w.Gaussian(most, shape[1]), shape[0]))
	}
	return func(rows int) {
		for _, product := range products {
			product(rows)
		}
	}
}

func newPart(w *madeup.Maker, name string, format quant.Format, layer func(*madeup.Maker, quant.Format) func(rows int)) *part {
	p := &part{name: fmt.Sprintf("%s in %s", name, format), seconds: make([][]float64, len(passRows))}
	for (len(p.layers)+1)*p.bytes <= codeBytes {
		before := w.Bytes
		p.layers = append(p.layers, layer(w, format))
		p.bytes = w.Bytes - before
	}
	return p
}

// timeProducts alternates between the parts as it samples, so that a change in the machine's speed affects them all
// alike.
func timeProducts(ctx context.Context, w *madeup.Maker) (string, error) {
	parts := []*part{
		newPart(w, "8 experts", quant.Int4, experts), newPart(w, "8 experts", quant.MXFP4, experts),
		newPart(w, "8 experts", quant.NVFP4, experts), newPart(w, "projections", quant.FP8, projections),
	}
	if w.Err != nil {
		return "", w.Err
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
