package moe_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/moe"
	"github.com/eaglet/eaglet/quant"
)

const (
	roundoff = 0x1p-24

	hidden, width, sharedWidth, experts = 20, 12, 18, 6
)

var routing = backend.Routing{Chosen: 2, Normalize: true, Scale: 2.5}

// A bench makes random weights, and remembers their rows.
type bench struct {
	backend.Backend
	t      *testing.T
	random *rand.Rand
	rows   map[backend.Weight][][]float32
}

func newBench(t *testing.T) *bench {
	return &bench{fixture.CPU(t, cpu.Options{Threads: 2}), t, rand.New(rand.NewPCG(1, 2)), map[backend.Weight][][]float32{}}
}

// uniform returns values within ±1/sqrt(cols).
func (b *bench) uniform(rows, cols int) [][]float32 {
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = float32((2*b.random.Float64() - 1) / math.Sqrt(float64(cols)))
	}
	return slices.Collect(slices.Chunk(values, cols))
}

func (b *bench) load(rows ...[]float32) backend.Weight {
	m, err := quant.FromFloats(slices.Concat(rows...), len(rows[0]), quant.F32)
	require.NoError(b.t, err)
	w, err := b.Load(m, backend.LoadOptions{})
	require.NoError(b.t, err)
	b.rows[w] = rows
	return w
}

func (b *bench) weight(rows, cols int) backend.Weight { return b.load(b.uniform(rows, cols)...) }

func (b *bench) expert(width int) backend.Expert {
	return backend.Expert{Gate: b.weight(width, hidden), Up: b.weight(width, hidden), Down: b.weight(hidden, width)}
}

func (b *bench) layer() moe.Weights {
	w := moe.Weights{Router: b.weight(experts, hidden), Bias: b.weight(1, experts), Shared: b.expert(sharedWidth)}
	for range experts {
		w.Experts = append(w.Experts, b.expert(width))
	}
	return w
}

func (b *bench) tensor(rows [][]float32) backend.Tensor {
	tensor := b.Alloc(len(rows), len(rows[0]))
	b.Write(tensor, slices.Concat(rows...))
	return tensor
}

func (b *bench) read(tensor backend.Tensor) []float32 {
	values := make([]float32, tensor.Rows*tensor.Cols)
	require.NoError(b.t, b.Read(b.t.Context(), tensor, values))
	return values
}

func TestRouteMatchesTransformers(t *testing.T) {
	cases := fixture.JSON[struct {
		Cases []struct {
			backend.Routing
			Name                     string
			TopGroups                int `json:"chosen_groups"`
			Bias                     []float32
			Logits, Experts, Weights [][]float32
		}
	}](t, fixture.Path("routing.json")).Cases
	require.NotEmpty(t, cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			b, tokens := newBench(t), len(c.Logits)
			var bias backend.Weight
			if c.Bias != nil {
				bias = b.load(c.Bias)
			}
			c.ChosenGroups = c.TopGroups
			got := backend.Choices{Experts: b.Alloc(tokens, c.Chosen), Weights: b.Alloc(tokens, c.Chosen)}
			b.Route(got, b.tensor(c.Logits), bias, c.Routing)
			require.Equal(t, slices.Concat(c.Experts...), b.read(got.Experts))
			// Each side rounds an exponential, two sums, two quotients and a product.
			require.InEpsilonSlice(t, slices.Concat(c.Weights...), b.read(got.Weights), 16*roundoff)
		})
	}
}

func widened(row []float32) (wide []float64) {
	for _, value := range row {
		wide = append(wide, float64(value))
	}
	return wide
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func (b *bench) multiply(w backend.Weight, x []float64) []float64 {
	product := make([]float64, len(b.rows[w]))
	for n, row := range b.rows[w] {
		for i, value := range row {
			product[n] += float64(value) * x[i]
		}
	}
	return product
}

func (b *bench) addExpert(sum []float64, e backend.Expert, x []float64, weight float64) {
	inner := b.multiply(e.Up, x)
	for i, gate := range b.multiply(e.Gate, x) {
		inner[i] *= gate * sigmoid(gate)
	}
	for i, value := range b.multiply(e.Down, inner) {
		sum[i] += weight * value
	}
}

// addMixture is the block for one token, under routing.
func (b *bench) addMixture(sum []float64, w moe.Weights, x []float64) {
	scores, ranks, ids := make([]float64, experts), make([]float64, experts), make([]int, experts)
	for id, logit := range b.multiply(w.Router, x) {
		scores[id], ranks[id], ids[id] = sigmoid(logit), sigmoid(logit), id
		if w.Bias != nil {
			ranks[id] += float64(b.rows[w.Bias][0][id])
		}
	}
	slices.SortFunc(ids, func(i, j int) int { return cmp.Compare(ranks[j], ranks[i]) })
	for _, id := range ids[:2] {
		b.addExpert(sum, w.Experts[id], x, float64(routing.Scale)*scores[id]/(scores[ids[0]]+scores[ids[1]]))
	}
	if w.Shared.Gate != nil {
		b.addExpert(sum, w.Shared, x, 1)
	}
}

func TestForward(t *testing.T) {
	// No row of x or of a weight is longer than 1, so no sum's terms total more than 1.
	// An output passes through three sums, in experts whose weights total 3.5.
	const tokens, tolerance = 11, 3.5 * 3 * hidden * roundoff
	for name, edit := range map[string]func(*moe.Weights){
		"whole":            func(*moe.Weights) {},
		"no bias":          func(w *moe.Weights) { w.Bias = nil },
		"no shared expert": func(w *moe.Weights) { w.Shared = backend.Expert{} },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			w, x, residual := b.layer(), b.uniform(tokens, hidden), b.uniform(tokens, hidden)
			edit(&w)
			block, err := moe.New(b.Backend, routing, w)
			require.NoError(t, err)
			defer block.Release()
			forward := func(from, to int) []float32 {
				dst := b.tensor(residual[from:to])
				block.Forward(dst, b.tensor(x[from:to]))
				return b.read(dst)
			}
			for i, got := range slices.Collect(slices.Chunk(forward(0, tokens), hidden)) {
				want := widened(residual[i])
				b.addMixture(want, w, widened(x[i]))
				require.InDeltaSlice(t, want, got, tolerance, "token %d", i)
				require.Equal(t, got, forward(i, i+1), "token %d alone", i)
			}
		})
	}
}

func TestMisuseOfABlockSurfacesAtSync(t *testing.T) {
	b := newBench(t)
	w := b.layer()
	block, err := moe.New(b.Backend, routing, w)
	require.NoError(t, err)
	x := b.tensor(b.uniform(2, hidden))
	block.Forward(b.Alloc(2, hidden), x.Columns(1, hidden))
	require.ErrorContains(t, b.Sync(t.Context()), "shapes")
	block.Release()
	block.Forward(b.Alloc(2, hidden), x)
	require.ErrorContains(t, b.Sync(t.Context()), "released")

	block, err = moe.New(b.Backend, routing, w)
	require.NoError(t, err, "Release must leave the weights alone")
	block.Release()
}

func TestNewErrors(t *testing.T) {
	b := newBench(t)
	for complaint, spoil := range map[string]func(*moe.Weights){
		"Experts[1].Gate is missing":   func(w *moe.Weights) { w.Experts = slices.Concat(w.Experts[:1], []backend.Expert{{}}, w.Experts[2:]) },
		"and a Router":                 func(w *moe.Weights) { w.Router = nil },
		"num_experts_per_tok":          func(w *moe.Weights) { w.Experts = nil },
		"Router is 6 by 20, not 5":     func(w *moe.Weights) { w.Experts = w.Experts[1:] },
		"Bias is 1 by 7":               func(w *moe.Weights) { w.Bias = b.weight(1, experts+1) },
		"Experts[0].Gate is missing":   func(w *moe.Weights) { w.Experts[0].Gate = nil },
		"Experts[0].Up is 13 by 20":    func(w *moe.Weights) { w.Experts[0].Up = b.weight(width+1, hidden) },
		"Experts[0].Down is 12 by 20":  func(w *moe.Weights) { w.Experts[0].Down = b.weight(width, hidden) },
		"Shared.Gate is missing":       func(w *moe.Weights) { w.Shared.Gate = nil },
		"Shared.Down is 20 by 12":      func(w *moe.Weights) { w.Shared.Down = w.Experts[0].Down },
		"LogitBias is 1 by 7":          func(w *moe.Weights) { w.LogitBias = b.weight(1, experts+1) },
		"ExpertBiases.Up is 6 by 20":   func(w *moe.Weights) { w.ExpertBiases.Up = b.weight(experts, hidden) },
		"ExpertBiases.Down is 1 by 20": func(w *moe.Weights) { w.ExpertBiases.Down = b.weight(1, hidden) },
		"SharedGate is 2 by 20":        func(w *moe.Weights) { w.SharedGate = b.weight(2, hidden) },
		"Latent cannot go with it":     func(w *moe.Weights) { w.Latent = b.weight(hidden, hidden) },
		"Limit:-1":                     func(w *moe.Weights) { w.Activation.Limit = -1 },
		"do not fit each other":        func(w *moe.Weights) { w.Experts[3] = w.Shared },
		"weight is missing, released,": func(w *moe.Weights) { w.Experts[3].Up.Release() },
	} {
		w := b.layer()
		spoil(&w)
		_, err := moe.New(b.Backend, routing, w)
		require.ErrorContains(t, err, complaint)
	}
	_, err := moe.New(nil, routing, b.layer())
	require.ErrorContains(t, err, "backend")
}
