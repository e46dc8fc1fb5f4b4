package backendtest

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// rounding gives a correct, synchronous backend the arithmetic of matrix units. It leaves
// misuse to that backend, by making each call as it is first.
type rounding struct {
	faulty
	weights map[backend.Weight]roundingWeight
	experts map[backend.Experts][]backend.Expert
	caches  map[backend.Cache]*shadowCache
	plans   map[backend.Plan][][]int
}

type roundingWeight struct {
	rule     quant.Activations
	integers bool
	// auto is what takesAuto rounds inputs to, if anything.
	auto quant.Format
	// unpacked is a packed weight in BF16, for MatMulHeads.
	unpacked backend.Weight
}

// newRounding's defects are in how it rounds. Others are planted by a faulty around it.
func newRounding(b backend.Backend, defects ...defect) *rounding {
	return &rounding{
		faulty{Backend: b, defects: defects}, map[backend.Weight]roundingWeight{},
		map[backend.Experts][]backend.Expert{}, map[backend.Cache]*shadowCache{}, map[backend.Plan][][]int{},
	}
}

// sound reports whether no fault is pending, and leaves one if so.
func (r *rounding) sound() bool {
	if r.Backend.Sync(context.Background()) == nil {
		return true
	}
	r.Backend.Copy(tensor{}, tensor{})
	return false
}

// copied returns a copy of t, or records a fault.
func (r *rounding) copied(t tensor) tensor {
	dst := r.Alloc(t.Rows, t.Cols)
	r.Backend.Copy(dst, t)
	return dst
}

func (r *rounding) host(t tensor) grid {
	g := filled(t.Rows, t.Cols, 0)
	must(r.Read(context.Background(), t, g.values))
	return g
}

// toBF16 rounds to nearest, unless there is the given defect.
func (r *rounding) toBF16(values []float32, truncates defect) {
	if r.has(truncates) {
		for i, value := range values {
			values[i] = math.Float32frombits(math.Float32bits(value) &^ 0xffff)
		}
	}
	roundToBF16(values)
}

// round treats a row of a batch of so many as matrix units or takesAuto do.
func (r *rounding) round(row []float32, rows int, auto quant.Format, truncates defect) {
	switch {
	case r.has(autoOnlyInPrompt) && rows < 8:
	case !r.has(takesAuto) || auto == quant.BF16 && !r.has(int8ForBF16):
		r.toBF16(row, truncates)
	case auto != "" && r.has(int8ByRow):
		step := max(slices.Max(row), -slices.Min(row), 1e-30) / 127
		for i, value := range row {
			row[i] = step * float32(math.Round(float64(value/step)))
		}
	case auto != "":
		for i, value := range roundedToIntegers(grid{1, len(row), row}, quant.RoundInt8, quant.F32)[0] {
			row[i] = float32(value)
		}
	}
}

// input returns a new tensor with x as the weight takes it.
func (r *rounding) input(x tensor, w roundingWeight, truncates defect) tensor {
	dst := r.copied(x)
	if r.sound() {
		g := r.host(dst)
		if r.has(roundsBeforeRule) {
			roundToBF16(g.values)
		}
		for i := range g.rows {
			w.rule.Round(g.row(i))
			r.round(g.row(i), g.rows, w.auto, truncates)
		}
		r.Write(dst, g.values)
	}
	return dst
}

func (r *rounding) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if m.Check() != nil || opts.Activations.Check() != nil {
		return r.Backend.Load(m, opts)
	}
	asked := opts.Arithmetic == backend.ArithmeticAuto || r.has(autoUnasked)
	if opts.Arithmetic = backend.ArithmeticF32; r.has(takesAuto) {
		return r.loadAuto(m, opts, asked)
	}
	load := func(values grid, format quant.Format) (backend.Weight, error) {
		plain, err := quant.FromFloats(values.values, values.cols, format)
		must(err)
		return r.Backend.Load(plain, backend.LoadOptions{})
	}
	w := roundingWeight{rule: opts.Activations, integers: !m.Format.Packed() && (opts.Quantize == quant.Int8 || opts.Quantize == quant.Int4)}
	if m.Format.Packed() || r.has(headsRoundAnyWeight) {
		values := decoded(m)
		r.toBF16(values.values, headsTruncateWeights)
		var err error
		w.unpacked, err = load(values, quant.BF16)
		must(err)
	}
	var handle backend.Weight
	var err error
	if opts.Activations = (quant.Activations{}); w.integers {
		values := grid{rows: m.Rows, cols: m.Cols}
		for _, value := range slices.Concat(meaning(m, opts).values...) {
			values.values = append(values.values, float32(value)) // exact: 8 bits times 11
		}
		handle, err = load(values, quant.F32)
	} else {
		handle, err = r.Backend.Load(m, opts)
	}
	r.weights[handle] = w
	return handle, err
}

func (r *rounding) loadAuto(m quant.Matrix, opts backend.LoadOptions, asked bool) (backend.Weight, error) {
	w, format := roundingWeight{rule: opts.Activations}, m.Format
	if !format.Packed() {
		format = cmp.Or(opts.Quantize, format)
	}
	switch {
	case !asked:
	case format == quant.BF16 || format == quant.FP8 || r.has(autoInAnyFormat):
		w.auto = quant.BF16
	case format == quant.MXFP4 || format == quant.NVFP4 || m.Format == quant.Int4:
		w.auto = quant.Int8
	}
	opts.Activations = quant.Activations{}
	handle, err := r.Backend.Load(m, opts)
	r.weights[handle] = w
	return handle, err
}

// unlessIntegers returns nil, which is a fault, for a weight that only MatMul and MixExperts take.
func (r *rounding) unlessIntegers(w backend.Weight) backend.Weight {
	if r.weights[w].integers {
		return nil
	}
	return w
}

func (r *rounding) Embed(dst tensor, table backend.Weight, ids []int) {
	r.Backend.Embed(dst, r.unlessIntegers(table), ids)
}

func (r *rounding) MatMul(x tensor, products ...backend.Product) {
	for _, product := range products {
		r.multiply(x, product, truncatesInputs)
	}
}

func (r *rounding) multiply(x tensor, product backend.Product, truncates defect) {
	w := r.weights[product.Weight]
	if r.has(roundsPackedWeights) && w.unpacked != nil {
		product.Weight = w.unpacked
	}
	x = r.input(x, w, truncates)
	r.Backend.MatMul(x, product)
	r.Free(x)
}

func (r *rounding) MatMulHeads(dst, x tensor, weight backend.Weight, heads backend.Heads) {
	var as roundingWeight
	if r.has(autoInHeads) {
		as.auto = r.weights[weight].auto
	}
	x = r.input(x, as, truncatesInputs)
	r.Backend.MatMulHeads(dst, x, r.unlessIntegers(weight), heads)
	if unpacked := r.weights[weight].unpacked; unpacked != nil {
		r.Backend.MatMulHeads(dst, x, unpacked, heads)
	}
	r.Free(x)
}

func (r *rounding) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	list, err := r.Backend.NewExperts(experts)
	r.experts[list] = slices.Clone(experts)
	return list, err
}

func (r *rounding) MixExperts(dst, x tensor, experts backend.Experts, choices backend.Choices) {
	trial := r.copied(dst)
	r.Backend.MixExperts(trial, x, experts, choices)
	if r.Free(trial); !r.sound() {
		return
	}
	results, ids, weights := r.host(dst), r.host(choices.Experts), r.host(choices.Weights)
	for i := range results.rows {
		sums := make([]float32, results.cols)
		for k, id := range ids.row(i) {
			for j, value := range r.output(r.experts[experts][int(id)], x.Slice(i, i+1)) {
				sums[j] += weights.row(i)[k] * value
			}
		}
		for j, sum := range sums {
			results.row(i)[j] += sum
		}
	}
	r.Write(dst, results.values)
}

func (r *rounding) output(e backend.Expert, x tensor) []float32 {
	if e.Down == nil {
		return nil
	}
	outputs, width := e.Down.Shape()
	gate, up, down := r.Alloc(1, width), r.Alloc(1, width), r.Alloc(1, outputs)
	defer r.Free(gate, up, down)
	r.MatMul(x, backend.Product{Dst: gate, Weight: e.Gate}, backend.Product{Dst: up, Weight: e.Up})
	r.SwiGLU(gate, gate, up)
	r.multiply(gate, backend.Product{Dst: down, Weight: e.Down}, truncatesHidden)
	return r.host(down).values
}
