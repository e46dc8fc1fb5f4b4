package gpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/quant"
)

// A productRig counts the launches of products with random values.
type productRig struct {
	backend.Backend
	t      *testing.T
	vendor vendor
	driver *standin.Driver
	random *rand.Rand
}

func newProductRig(t *testing.T, v vendor) productRig {
	d := v.standIn(t)
	return productRig{v.openOn(t, d, backend.GPUOptions{NoGraphs: true}), t, v, d, rand.New(rand.NewPCG(3, 4))}
}

func (r productRig) values(count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(r.random.NormFloat64())
	}
	return values
}

func (r productRig) weight(rows, cols int, opts backend.LoadOptions) backend.Weight {
	w, err := r.Load(floats(r.t, r.values(rows*cols), cols, quant.BF16), opts)
	require.NoError(r.t, err)
	return w
}

// input puts values amid NaN, so many columns from the start of a row.
func (r productRig) input(values []float32, cols, offset int) backend.Tensor {
	whole := r.Alloc(len(values)/cols, cols+8)
	r.Write(whole, slices.Repeat([]float32{float32(math.NaN())}, whole.Rows*whole.Cols))
	x := whole.Columns(offset, offset+cols)
	r.Write(x, values)
	return x
}

func (r productRig) launches(operation func()) int {
	require.NoError(r.t, r.Sync(r.t.Context()))
	calls := r.vendor.calls(r.driver)
	operation()
	require.NoError(r.t, r.Sync(r.t.Context()))
	return calls(driver.Launch)
}

func TestAlignedFloatsAreReadInPlaceToTheSameBits(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const rows = 20
		r := newProductRig(t, v)
		for _, c := range []struct{ tokens, heads, cols int }{{1, 1, 4}, {3, 1, 100}, {19, 1, 2052}, {1, 3, 64}, {18, 2, 516}} {
			w, values := r.weight(c.heads*rows, c.cols, backend.LoadOptions{}), r.values(c.tokens*c.heads*c.cols)
			if c.tokens > 1 { // which would give NaN if it were repeated as padding
				values[len(values)-1] = float32(math.Inf(1))
			}
			product := func(offset int) (launches int, result []float32) {
				x, dst := r.input(values, c.cols, offset), r.Alloc(c.tokens*c.heads, rows)
				multiply := func() { r.MatMul(x, backend.Product{Dst: dst, Weight: w}) }
				if c.heads > 1 {
					multiply = func() { r.MatMulHeads(dst, x, w, backend.Heads{Count: c.heads, To: rows}) }
					multiply() // which cuts the weight
				}
				return r.launches(multiply), read(t, r, dst)
			}
			inPlace, got := product(4)
			arranged, want := product(1)
			require.Equal(t, []int{1, 2}, []int{inPlace, arranged}, c)
			require.Equal(t, want, got, c)
		}
	})
}

func TestProductsOfOneKindShareALaunch(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const cols, bf16, packed = 128, quant.Format(""), quant.Int8
		r := newProductRig(t, v)
		for _, c := range []struct {
			tokens, launches int
			formats          []quant.Format
		}{
			{2, 1, slices.Repeat([]quant.Format{bf16}, 6)},
			{2, 2, slices.Repeat([]quant.Format{bf16}, 7)},
			{2, 1 + 2, []quant.Format{bf16, packed, bf16, packed, bf16}},
			{65, 1 + 1, slices.Repeat([]quant.Format{bf16}, 6)},
		} {
			x := r.input(r.values(c.tokens*cols), cols, 0)
			var products []backend.Product
			for i, format := range c.formats {
				rows := []int{5, 150, 16, 260}[i%4]
				products = append(products, backend.Product{Dst: r.Alloc(c.tokens, rows), Weight: r.weight(rows, cols, backend.LoadOptions{Quantize: format})})
			}
			require.Equal(t, c.launches, r.launches(func() { r.MatMul(x, products...) }), c)
			for i, p := range products {
				together := read(t, r, p.Dst)
				r.MatMul(x, p)
				require.Equal(t, read(t, r, p.Dst), together, fmt.Sprint(c, i))
			}
		}
	})
}

// A step has four scales, and the rows put every E4M3 in each of those places.
func TestEveryFP4CodeWithEveryE4M3ScaleIsExact(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const rows, cols, blockCols, streamed, tiled = 256, 64, 16, 64, 128
		m := quant.Matrix{Format: quant.NVFP4, Rows: rows, Cols: cols, Scales: quant.Scales{Format: quant.FP8, BlockRows: 1, BlockCols: blockCols}}
		for row := range rows {
			for col := 0; col < cols; col += 2 {
				m.Data = append(m.Data, byte((row+col)%16|(row+col+1)%16<<4))
			}
			m.Scales.Data = append(m.Scales.Data, byte(row), byte(row+64), byte(3*row), byte(5*row))
		}
		want, err := m.Floats()
		require.NoError(t, err)
		b := v.open(t, backend.GPUOptions{})
		w, err := b.Load(m, backend.LoadOptions{})
		require.NoError(t, err)
		isNaN := func(value float32) bool { return value != value }
		for _, tokens := range []int{streamed, tiled} {
			x, dst, units := b.Alloc(tokens, cols), b.Alloc(tokens, rows), make([]float32, tokens*cols)
			for token := range tokens {
				units[token*cols+token%cols] = 1
			}
			b.Write(x, units)
			b.MatMul(x, backend.Product{Dst: dst, Weight: w})
			for i, got := range read(t, b, dst) {
				row, col := want[i%rows*cols:][:cols], i/rows%cols
				if spoiled := slices.ContainsFunc(row, isNaN); spoiled != isNaN(got) || !spoiled && got != row[col] {
					t.Fatalf("%d tokens: row %d, column %d is %v, not %v", tokens, i%rows, col, got, row[col])
				}
			}
		}
	})
}

// Each segment has 15 or 16 steps, which are more than two batches of any kind's loads.
func TestLongSegmentsAreSummedWhole(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const tokens, rows, cols = 2, 3, 125 * 64
		r := newProductRig(t, v)
		values := ramp(tokens * cols)
		for _, format := range []quant.Format{quant.BF16, quant.FP8, quant.Int4, quant.MXFP4, quant.NVFP4} {
			m := floats(t, r.values(rows*cols), cols, quant.BF16)
			var err error
			if format != quant.BF16 {
				m, err = quant.Quantize(m, quant.QuantizeOptions{Format: format})
				require.NoError(t, err)
			}
			weights, err := m.Floats()
			require.NoError(t, err)
			want := make([]float64, tokens*rows)
			for i := range want {
				for col := range cols {
					want[i] += float64(values[i/rows*cols+col]) * float64(weights[i%rows*cols+col])
				}
			}
			w, err := r.Load(m, backend.LoadOptions{})
			require.NoError(t, err)
			for _, offset := range []int{0, 1} {
				dst := r.Alloc(tokens, rows)
				r.MatMul(r.input(values, cols, offset), backend.Product{Dst: dst, Weight: w})
				require.InDeltaSlice(t, want, read(t, r, dst), 0.1, "%s: one term is about 50", format)
			}
		}
	})
}
