package madeup

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// A Maker puts weights, tensors and caches on a backend, and keeps them until Release.
type Maker struct {
	backend.Backend
	Sizes Sizes
	Stock *Stock
	// Arithmetic is that of the matrices and caches.
	Arithmetic backend.Arithmetic
	// Err is the first failure. What is made after it is nil.
	Err error
	// Bytes and Values add up the matrices so far, as a checkpoint would hold them.
	Bytes, Values int

	resources []backend.Resource
	tensors   []backend.Tensor
}

// Release gives back all that was made.
func (m *Maker) Release() {
	for _, resource := range m.resources {
		resource.Release()
	}
	m.Free(m.tensors...)
	m.resources, m.tensors = nil, nil
}

// Hold takes the results of a constructor. It keeps the resource until Release, and any error in Err.
func (m *Maker) Hold(resource backend.Resource, err error) backend.Resource {
	if m.Err = cmp.Or(m.Err, err); err != nil {
		return nil
	}
	m.resources = append(m.resources, resource)
	return resource
}

func (m *Maker) load(matrix quant.Matrix, arithmetic backend.Arithmetic) backend.Weight {
	if m.Err != nil {
		return nil
	}
	weight, _ := m.Hold(m.Load(matrix, backend.LoadOptions{Arithmetic: arithmetic})).(backend.Weight)
	return weight
}

// Matrix makes a weight in BF16, FP8, Int4, MXFP4 or NVFP4.
func (m *Maker) Matrix(format quant.Format, rows, cols int) backend.Weight {
	return m.matrix(format, rows, cols, m.Arithmetic)
}

func (m *Maker) matrix(format quant.Format, rows, cols int, arithmetic backend.Arithmetic) backend.Weight {
	matrix := m.Stock.Matrix(format, rows, cols)
	m.Bytes, m.Values = m.Bytes+len(matrix.Data)+len(matrix.Scales.Data), m.Values+rows*cols
	return m.load(matrix, arithmetic)
}

// Vector makes a weight of one row, with one value throughout.
func (m *Maker) Vector(size int, value float32) backend.Weight {
	vector, err := quant.FromFloats(slices.Repeat([]float32{value}, size), size, quant.F32)
	m.Err = cmp.Or(m.Err, err)
	return m.load(vector, backend.ArithmeticF32)
}

// Experts makes so many experts.
func (m *Maker) Experts(format quant.Format, count int) []backend.Expert {
	list, width, hidden := make([]backend.Expert, count), m.Sizes.ExpertWidth, m.Sizes.Hidden
	for i := range list {
		list[i] = backend.Expert{Gate: m.Matrix(format, width, hidden), Up: m.Matrix(format, width, hidden), Down: m.Matrix(format, hidden, width)}
	}
	return list
}

// Attention makes one layer's block.
func (m *Maker) Attention(format quant.Format) *mla.Attention {
	s := m.Sizes
	table, err := s.RotaryTable()
	m.Err = cmp.Or(m.Err, err)
	block, err := mla.New(m.Backend, s.Config, mla.Weights{
		QueryDown: m.Matrix(format, s.QueryRank, s.Hidden), QueryNorm: m.Vector(s.QueryRank, 1), Query: m.Matrix(format, s.QueryWidth(), s.QueryRank),
		LatentDown: m.Matrix(format, s.LatentWidth(), s.Hidden), LatentNorm: m.Vector(s.LatentRank, 1),
		LatentUp: m.matrix(format, s.ExpandedWidth(), s.LatentRank, backend.ArithmeticF32), // as the engine loads it
		Output:   m.Matrix(format, s.Hidden, s.AttentionWidth()),
	}, m.Hold(m.NewRotary(table)))
	m.Err = cmp.Or(m.Err, err)
	return block
}

// Tensor makes a tensor of undefined values.
func (m *Maker) Tensor(rows, cols int) backend.Tensor {
	m.tensors = append(m.tensors, m.Alloc(rows, cols))
	return m.tensors[len(m.tensors)-1]
}

// Gaussian makes a tensor of standard normal values.
func (m *Maker) Gaussian(rows, cols int) backend.Tensor {
	t, values := m.Tensor(rows, cols), make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(rand.NormFloat64())
	}
	m.Write(t, values)
	return t
}

// Mixture makes the chosen number of experts, and returns their call on the first rows of x.
// Every row goes to all of them, which is the most arithmetic for the bytes read.
func (m *Maker) Mixture(format quant.Format, x backend.Tensor) func(rows int) {
	chosen := m.Sizes.Chosen
	experts, dst := m.Hold(m.NewExperts(m.Experts(format, chosen))), m.Tensor(x.Rows, x.Cols)
	choices, weights, ids := m.Tensor(x.Rows, chosen), m.Gaussian(x.Rows, chosen), make([]float32, x.Rows*chosen)
	for i := range ids {
		ids[i] = float32(i % chosen)
	}
	m.Write(choices, ids)
	m.Copy(dst, x)
	return func(rows int) {
		m.MixExperts(dst.Slice(0, rows), x.Slice(0, rows), experts, backend.Choices{Experts: choices.Slice(0, rows), Weights: weights.Slice(0, rows)})
	}
}

// Products makes a matrix for each of outputs, and returns the one call that multiplies the first rows of x by them.
func (m *Maker) Products(format quant.Format, x backend.Tensor, outputs ...int) func(rows int) {
	var products []backend.Product
	for _, width := range outputs {
		products = append(products, backend.Product{Dst: m.Tensor(x.Rows, width), Weight: m.Matrix(format, width, x.Cols)})
	}
	return func(rows int) {
		for i := range products {
			products[i].Dst.Rows = rows
		}
		m.MatMul(x.Slice(0, rows), products...)
	}
}

// At plans count new tokens after so many others. The caller must release the plan.
func (m *Maker) At(cache backend.Cache, before, count int) backend.CacheLayer {
	pages := make([]int, (before+count+backend.PageSize-1)/backend.PageSize)
	for i := range pages {
		pages[i] = i
	}
	plan := m.Plan(backend.Batch{{Pages: pages, Committed: before, Parents: speculative.Chain(speculative.Root, count), New: count}})
	return backend.CacheLayer{Cache: cache, Plan: plan}
}

// FullCache makes a latent cache with random keys for so many tokens, which must fill whole pages.
func (m *Maker) FullCache(format quant.Format, layers, tokens int) backend.Cache {
	return m.FilledCache(m.Sizes.CacheLayout(layers, tokens/backend.PageSize, format))
}

// FilledCache makes a cache whose pages are full of random keys, which begin with their values.
func (m *Maker) FilledCache(layout backend.CacheLayout) backend.Cache {
	layout.Arithmetic = m.Arithmetic
	cache, tokens := m.Hold(m.NewCache(layout)), layout.Pages*backend.PageSize
	step := min(tokens, 4096)
	all := m.Gaussian(step*layout.Heads, layout.KeyDim)
	for before := 0; m.Err == nil && before < tokens; before += step {
		count := min(step, tokens-before)
		at, keys, values := m.At(cache, before, count), all.Slice(0, count*layout.Heads), backend.Tensor{}
		if !layout.Latent {
			values = keys.Columns(0, layout.ValueDim)
		}
		for at.Layer = 0; at.Layer < layout.Layers; at.Layer++ {
			m.Store(at, keys, values)
		}
		at.Plan.Release()
	}
	return cache
}
