package parallel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// A SplitError refuses a layout that would cut a head or a group of quantized values. It is no error to have
// fewer key heads than ranks, or routed experts whose slices differ by one group of 32. A draft's block
// whose heads cannot be divided stays whole on each rank.
type SplitError struct {
	// Tensor names the first weight that cannot be divided, and Reason says why.
	Tensor, Reason string
	// Ranks is the number that it was to be divided among.
	Ranks int
	// Sizes lists the values of [Layout.Tensor] that fit all the weights. ExpertSizes lists those that
	// fit with expert parallelism.
	Sizes, ExpertSizes []int
}

func (e *SplitError) Error() string {
	list := func(sizes []int) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes), "[]"), " ", ", ") }
	text := fmt.Sprintf("tensor %s cannot be split over %d ranks, as %s; the sizes that work are %s", e.Tensor, e.Ranks, e.Reason, list(e.Sizes))
	if !slices.Equal(e.Sizes, e.ExpertSizes) {
		text += ", and with expert parallelism " + list(e.ExpertSizes)
	}
	return text
}

// A use says what the ranks must do around a product with their parts of a weight.
type use int

const (
	alone    use = iota // nothing
	summed              // add up the results
	gathered            // put the results side by side
	spread              // put the inputs side by side, and then the results
	apart               // the weight is in an expert that one rank holds
)

// A cut is a weight's parts, one for each rank of its stage.
type cut struct {
	Use       use
	ByColumns bool
	Parts     []span
}

type span struct{ From, To int }

func (s span) length() int { return s.To - s.From }

// evenSpan cuts a length into nearly equal parts, the longer ones first, and returns part i.
func evenSpan(length, i, parts int) span {
	start := func(i int) int { return i*(length/parts) + min(i, length%parts) }
	return span{start(i), start(i + 1)}
}

// A sharding is a weight that is to be cut.
type sharding struct {
	placement.Share
	matrix quant.Matrix
	// packing is the format that it takes at load, if any.
	packing   quant.Format
	rounding  quant.Activations
	reordered bool
}

func newSharding(m quant.Matrix, opts backend.LoadOptions, share placement.Share) sharding {
	return sharding{share, m, packingOf(m, opts.Quantize), opts.Activations, share.Split == placement.Inputs && m.ColumnOrder() != nil}
}

func packingOf(m quant.Matrix, quantize quant.Format) quant.Format {
	if m.Format.Packed() || quantize == quant.None {
		return ""
	}
	return quantize
}

// spreads reports whether Inputs are gathered, so that the weight can be cut by rows instead.
// Packing and rounding then see the groups that they would on one device.
func (d sharding) spreads(ranks int) bool {
	cutsPacking := d.matrix.Cols/ranks%max(groupSizeOf(d.packing), 1) != 0
	return d.Split == placement.Inputs && d.Experts == 0 && (d.Exact || cutsPacking || d.rounding.Format != "" || d.reordered)
}

// staysApart reports whether the weight is in an expert that goes whole to one rank.
func (d sharding) staysApart(wholeExperts bool) bool {
	return d.Experts > 0 && (wholeExperts || d.Exact)
}

// isWhole reports whether every rank that holds the weight holds all of it.
func (d sharding) isWhole(ranks int, wholeExperts bool) bool {
	return ranks == 1 || d.Split == placement.Whole || d.Split >= placement.ExpertEntries && d.staysApart(wholeExperts)
}

// grain returns the multiple at which a length is cut. No activation that the model sees has an expert's width, so the
// ranks' parts of an expert may differ by a group. Then no group needs to be cut.
func (d sharding) grain(length, ranks int) int {
	if d.Experts > 0 && d.Heads == 0 && length%quant.Int8Group == 0 && length >= ranks*quant.Int8Group {
		return quant.Int8Group
	}
	return 1
}

// axis returns the length that is divided, and the multiples at which it can be.
func (d sharding) axis(ranks int) (length, unit int) {
	rows, cols := d.matrix.PartUnits()
	switch {
	case d.Split == placement.Outputs:
		return d.matrix.Rows, rows
	case d.spreads(ranks):
		return d.matrix.Cols, 1
	}
	// A scale that covers a whole row is copied to each part. But a row that is only one group long counts as a group.
	const longestGroup = 128
	if m := d.matrix; m.Format.Packed() && m.Format != quant.FP8 && m.Scales.BlockCols <= longestGroup {
		cols = max(cols, m.Scales.BlockCols)
	}
	for _, size := range []int{groupSizeOf(d.packing), groupSizeOf(d.rounding.Format), d.rounding.Group} {
		for step := cols; size > 0 && cols%size != 0; {
			cols += step
		}
	}
	return d.matrix.Cols, cols
}

// obstacle returns why so many ranks cannot divide the weight, or "".
func (d sharding) obstacle(ranks int, wholeExperts bool) string {
	switch {
	case d.isWhole(ranks, wholeExperts) || d.Split == placement.Table || d.Split == placement.ExpertTerms || d.staysApart(wholeExperts):
		return ""
	case d.Shared && d.Heads > 0 && ranks%d.Heads == 0:
		ranks = d.Heads
	case d.Heads%ranks != 0:
		return fmt.Sprintf("that would cut one of its %d heads", d.Heads)
	}
	length, unit := d.axis(ranks)
	grain := d.grain(length, ranks)
	isEven := length%(ranks*grain) == 0
	switch r := d.rounding; {
	case !isEven && grain == 1:
		return fmt.Sprintf("its width is %d", length)
	case isEven && ranks > 1 && length/ranks%unit != 0, !isEven && grain%unit != 0:
		return fmt.Sprintf("%d of its %d values for each would cut a quantization group of %d", length/ranks, length, unit)
	case d.Split != placement.Inputs || d.spreads(ranks):
		return ""
	case d.reordered:
		return "its quantization groups are scattered over its columns"
	case r.Format == quant.FP8 && r.Scale == 0 && r.Group == 0:
		return "all of a token's activations form one quantization group"
	}
	return ""
}

// shape is what the model sees. It fits the model's own sizes even where there is an obstacle.
func (d sharding) shape(layout Layout) (rows, cols int) {
	rows, cols = d.matrix.Rows, d.matrix.Cols
	own := func(length int) int {
		heads := cmp.Or(d.Heads, length)
		return length / heads * max(heads/layout.Tensor, 1)
	}
	switch {
	case d.staysApart(layout.Expert > 1):
	case d.Split == placement.Outputs:
		rows = own(rows)
	case d.Split == placement.Entries || d.Split == placement.ExpertEntries || d.Split == placement.Inputs:
		cols = own(cols)
	}
	return rows, cols
}

// cut divides the weight among the ranks. obstacle must have returned "".
func (d sharding) cut(layout Layout) cut {
	ranks, all := layout.Tensor, span{0, d.matrix.Rows}
	c := cut{Parts: slices.Repeat([]span{all}, ranks)}
	switch {
	case d.isWhole(ranks, layout.Expert > 1):
	case d.Split == placement.ExpertTerms:
		clear(c.Parts[1:])
	case d.staysApart(layout.Expert > 1):
		for i := range c.Parts {
			if own := evenSpan(d.Experts, i, ranks); d.Expert < own.From || d.Expert >= own.To {
				c.Parts[i] = span{}
			}
		}
		c.Use = apart
	case d.spreads(ranks):
		c.Use = spread
		d.cutRows(c.Parts)
	case d.Split == placement.Table:
		if d.cutRows(c.Parts) {
			c.Use = gathered
		}
	default:
		length, _ := d.axis(ranks)
		distinct, grain := min(ranks, cmp.Or(d.Heads, ranks)), d.grain(length, ranks)
		for i := range c.Parts {
			own := evenSpan(length/grain, i*distinct/ranks, distinct)
			c.Parts[i] = span{own.From * grain, own.To * grain}
		}
		if c.ByColumns = d.Split != placement.Outputs; d.Split == placement.Inputs {
			c.Use = summed
		}
	}
	return c
}

// cutRows divides the rows as evenly as their blocks allow, unless there are too few.
func (d sharding) cutRows(parts []span) bool {
	unit, _ := d.matrix.PartUnits()
	blocks := (d.matrix.Rows + unit - 1) / unit
	if blocks < len(parts) {
		return false
	}
	for i := range parts {
		own := evenSpan(blocks, i, len(parts))
		parts[i] = span{own.From * unit, min(own.To*unit, d.matrix.Rows)}
	}
	return true
}

// A sizeFilter keeps the sizes that fit every weight that it has seen.
type sizeFilter struct{ sizes, expertSizes []int }

func (s *sizeFilter) keepFitting(d sharding) {
	if s.sizes == nil {
		for size := 1; size <= mostTensorRanks; size++ {
			s.sizes, s.expertSizes = append(s.sizes, size), append(s.expertSizes, size)
		}
	}
	s.sizes = slices.DeleteFunc(s.sizes, func(size int) bool { return d.obstacle(size, false) != "" })
	s.expertSizes = slices.DeleteFunc(s.expertSizes, func(size int) bool { return d.obstacle(size, true) != "" })
}
