package parallel_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// shift is known to this file alone. It sets To.Shifted to Src plus a row of Table, and To.Kept to Src.
type shift struct {
	Src   backend.Tensor
	Table backend.Weight
	Row   int
	To    struct{ Shifted, Kept backend.Tensor } `op:"dst"`
}

func (s shift) Validate(op.Sizes) error {
	rows, cols := s.Table.Shape()
	for _, t := range []backend.Tensor{s.Src, s.To.Shifted, s.To.Kept} {
		if t.Rows != s.Src.Rows || t.Cols != cols || s.Row < 0 || s.Row >= rows {
			return errors.New("the tensors or the row do not fit the table")
		}
	}
	return nil
}

func (s shift) Reference(t op.Token) []op.Result {
	src := t.Tensors[s.Src][0]
	var shifted op.Result
	for i, x := range src {
		sum := x + t.Weights[s.Table][s.Row][i]
		shifted.Values, shifted.Tolerances = append(shifted.Values, sum), append(shifted.Tolerances, 0x1p-24*math.Abs(sum))
	}
	return []op.Result{shifted, {Values: src, Tolerances: make([]float64, len(src))}}
}

type tableShape struct{ backend.Resource }

func (tableShape) Shape() (rows, cols int) { return 3, 10 }

func (shift) Examples() []op.Example {
	row := backend.Tensor{Rows: 1, Cols: 10}
	valid := shift{Src: row, Table: tableShape{}, Row: 2}
	valid.To.Shifted, valid.To.Kept = row, row
	beyond := valid
	beyond.Row++
	return []op.Example{{Name: "last row", Op: valid}, {Name: "a row past the end", Op: beyond}}
}

// shifting is the CPU with a kernel for shift, which may take the wrong row.
type shifting struct {
	*cpu.Backend
	rowError int
}

func (b shifting) Ops() []op.Op { return append(b.Backend.Ops(), shift{}) }

func (b shifting) RunOp(o op.Op) {
	s, ok := o.(shift)
	if !ok {
		b.Backend.RunOp(o)
		return
	}
	b.Embed(s.To.Shifted, s.Table, slices.Repeat([]int{s.Row + b.rowError}, s.Src.Rows))
	b.Sum(s.To.Shifted, s.Src, true)
	b.Copy(s.To.Kept, s.Src)
}

func shiftingRanks(t *testing.T, count, rowError int) []parallel.Rank {
	ranks := fixture.Ranks(t, count)
	for i, r := range ranks {
		ranks[i].Backend = shifting{r.Backend.(*cpu.Backend), rowError}
	}
	return ranks
}

// Its weights go to the last stage, so it runs only on ranks that had it in a message.
func TestAnOperationNeedsOnlyItsDeclaration(t *testing.T) {
	check := func(rowError int) error {
		ranks := shiftingRanks(t, 4, rowError)
		var served sync.WaitGroup
		t.Cleanup(served.Wait)
		for _, rank := range ranks[1:] {
			served.Go(func() { assert.NoError(t, parallel.Serve(context.Background(), rank, parallel.ServeOptions{})) })
		}
		b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}}, ranks[0])
		require.NoError(t, op.Check(b, shift{}))
		return backendtest.Check(t.Context(), b, backendtest.Options{Only: `^(misuse/)?shift`})
	}
	require.NoError(t, check(0))
	require.ErrorContains(t, check(-1), "shift/last row: row 0, column 0")
}

func TestAGroupHasTheOperationsOfAllItsRanks(t *testing.T) {
	for lacking := range 2 {
		ranks := shiftingRanks(t, 2, 0)
		ranks[lacking].Backend = ranks[lacking].Backend.(shifting).Backend
		b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Pipeline: 2}}, ranks...)
		require.NoError(t, op.Check(b, op.Scale{}))
		require.ErrorIs(t, op.Check(b, shift{}), errors.ErrUnsupported)
		op.Run(b, shift{})
		require.ErrorContains(t, b.Sync(t.Context()), "parallel_test.shift")

		ranks = fixture.Ranks(t, 2)
		ranks[lacking].Backend = struct{ backend.Backend }{ranks[lacking].Backend}
		b = fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks...)
		require.ErrorContains(t, op.Check(b, op.Scale{}), "op.Scale")
	}
	tallied, _ := fixture.TalliedRanks(t, 2)
	require.NoError(t, op.Check(fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, tallied...), op.Attention{}))
}

func TestScaleTakesTheSumOverRanks(t *testing.T) {
	const inputs, outputs = 32, 8
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}})
	w, err := placement.GroupOf(b).LoadShare(randomMatrix(t, outputs, 2*inputs), backend.LoadOptions{}, placement.Share{Split: placement.Inputs})
	require.NoError(t, err)
	x, y, residual := b.Alloc(1, inputs), b.Alloc(1, outputs), b.Alloc(1, outputs)
	want, got, sum := randomValues(outputs), make([]float32, outputs), make([]float32, outputs)
	b.Write(x, randomValues(inputs))
	b.Write(residual, want)
	b.MatMul(x, backend.Product{Dst: y, Weight: w})
	op.Run(b, op.Scale{Dst: residual, Src: y, Factor: 0.22, Accumulate: true})
	require.NoError(t, errors.Join(b.Read(t.Context(), residual, got), b.Read(t.Context(), y, sum)))
	for i := range want {
		want[i] += float32(0.22 * sum[i])
	}
	require.Equal(t, want, got)
}

const mixedDim, mixedWindow, mixedTokens = 8, 5, 50

// mixedAttention runs a prompt and then one token through four layers, of which only the third has no
// window. Each kind has a cache and a plan of its own. It returns the token's result.
func mixedAttention(t *testing.T, b backend.Backend) []float32 {
	layout := backend.CacheLayout{Pages: 4, Heads: 1, KeyDim: mixedDim, ValueDim: mixedDim, Format: quant.F16}
	newCache := func(layers int, stageLayers ...int) (cache backend.Cache) {
		var err error
		if layout.Layers = layers; placement.GroupOf(b) == nil {
			cache, err = b.NewCache(layout)
		} else {
			cache, err = placement.GroupOf(b).NewStagedCache(layout, stageLayers)
		}
		require.NoError(t, err)
		return cache
	}
	full, windowed, result := newCache(1, 0, 1, 0), newCache(3, 2, 0, 1), make([]float32, mixedDim)
	pass := func(committed, tokens int, windowPages ...int) {
		s := backend.Sequence{Pages: []int{1, 0}, Committed: committed, New: tokens}
		for i := range tokens {
			s.Parents = append(s.Parents, i-1)
		}
		fullPlan := b.Plan(backend.Batch{s})
		s.Pages = windowPages
		windowPlan := b.Plan(backend.Batch{s})
		x, y := b.Alloc(tokens, mixedDim), b.Alloc(tokens, mixedDim)
		b.Write(x, randomValues(tokens*mixedDim))
		for _, at := range []backend.CacheLayer{
			{Cache: windowed, Plan: windowPlan}, {Cache: windowed, Plan: windowPlan, Layer: 1},
			{Cache: full, Plan: fullPlan}, {Cache: windowed, Plan: windowPlan, Layer: 2},
		} {
			if b.Store(at, x, x); at.Cache == full {
				b.Attend(at, y, x, 4)
			} else {
				op.Run(b, op.Attention{At: at, Dst: y, Queries: x, Scale: 4, Window: mixedWindow})
			}
			op.Run(b, op.Scale{Dst: x, Src: y, Factor: 0.5, Accumulate: true})
		}
		require.NoError(t, b.Read(t.Context(), x.Slice(tokens-1, tokens), result))
	}
	pass(0, mixedTokens, 2, 3)
	pass(mixedTokens, 1, 0, 3)
	return result
}

func TestStagesHoldSeveralCaches(t *testing.T) {
	const layerBytes = 2 * mixedDim * 2
	layout := parallel.Layout{Pipeline: 3}
	b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
	require.Equal(t, mixedAttention(t, fixture.CPU(t, cpu.Options{Threads: 1})), mixedAttention(t, b))

	dry, err := parallel.NewDry(layout, false)
	require.NoError(t, err)
	mixedAttention(t, dry)
	for stage, layers := range []struct{ full, windowed int64 }{{0, 2}, {1, 0}, {0, 1}} {
		require.Equal(t, (layers.full+layers.windowed)*layerBytes, placement.GroupOf(b).Usage()[stage].CacheTokenBytes)
		work := placement.GroupOf(dry).Usage()[stage].Work
		require.Equal(t, 2*layers.full*layerBytes, work.CacheRead, "in two passes")
		require.Equal(t, 2*layers.windowed*layerBytes, work.WindowRead)
		require.Equal(t, min(layers.windowed, 1)*mixedWindow, work.Window)
	}
}

func TestADryGroupChecksOperations(t *testing.T) {
	dry, err := parallel.NewDry(parallel.Layout{Tensor: 2}, true)
	require.NoError(t, err)
	for _, o := range op.All() {
		require.NoError(t, op.Check(dry, o))
	}
	op.Run(dry, op.Scale{Dst: dry.Alloc(2, 3), Src: dry.Alloc(3, 2)})
	require.ErrorContains(t, dry.Sync(t.Context()), "in op.Scale, the destination is 2 by 3")

	_, err = parallel.NewDry(parallel.Layout{Tensor: -1}, false)
	require.ErrorContains(t, err, "tensor parallelism is -1")
}
