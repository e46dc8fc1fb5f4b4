package parallel_test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

func randomValues(count int) []float32 {
	random, values := rand.New(rand.NewPCG(1, uint64(count))), make([]float32, count)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return values
}

func randomMatrix(t *testing.T, rows, cols int) quant.Matrix {
	m, err := quant.FromFloats(randomValues(rows*cols), cols, quant.F32)
	require.NoError(t, err)
	return m
}

// Many rows are summed in two exchanges, and few in one.
func TestRanksSumInRankOrderHoweverManyRows(t *testing.T) {
	const ranks, inputs, outputs, manyRows = 4, 32, 1024, 67
	m, values := randomMatrix(t, outputs, ranks*inputs), randomValues(manyRows*inputs)
	product := func(b backend.Backend, w backend.Weight, rows int) []float32 {
		x, y, result := b.Alloc(rows, inputs), b.Alloc(rows, outputs), make([]float32, rows*outputs)
		b.Write(x, values[:rows*inputs])
		b.MatMul(x, backend.Product{Dst: y, Weight: w})
		require.NoError(t, b.Read(t.Context(), y, result))
		return result
	}
	alone, want := fixture.CPU(t, cpu.Options{}), make([]float32, manyRows*outputs)
	for rank := range ranks {
		part, err := m.Part(0, outputs, rank*inputs, (rank+1)*inputs)
		require.NoError(t, err)
		w, err := alone.Load(part, backend.LoadOptions{})
		require.NoError(t, err)
		for i, term := range product(alone, w, manyRows) {
			want[i] += term
		}
	}

	members, tallies := fixture.TalliedRanks(t, ranks)
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: ranks}}, members...)
	w, err := placement.GroupOf(b).LoadShare(m, backend.LoadOptions{}, placement.Share{Split: placement.Inputs})
	require.NoError(t, err)
	require.Equal(t, want, product(b, w, manyRows))
	require.EqualValues(t, 4*outputs*(manyRows-17+3*17), tallies[0].Sent)
	require.Equal(t, want[:2*outputs], product(b, w, 2))
}

func TestExpertsThatCannotBeSlicedAreRefused(t *testing.T) {
	for says, activations := range map[string]quant.Activations{
		"all of a token's activations form one quantization group; the sizes that work are 1, and with expert parallelism 1, 2, 3,": {Format: quant.FP8},
		"would cut a quantization group of 64": {Format: quant.FP8, Group: 64},
	} {
		b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}})
		_, err := placement.GroupOf(b).LoadShare(randomMatrix(t, 8, 64), backend.LoadOptions{Activations: activations}, placement.Share{Split: placement.Inputs, Experts: 2})
		require.NoError(t, err)
		require.ErrorContains(t, b.Sync(t.Context()), says)
	}
}

func TestStages(t *testing.T) {
	for _, c := range []struct {
		layout parallel.Layout
		want   []int
	}{
		{parallel.Layout{}, []int{61}},
		{parallel.Layout{Pipeline: 2}, []int{31, 30}},
		{parallel.Layout{Pipeline: 7}, []int{8, 9, 9, 9, 9, 9, 8}},
		{parallel.Layout{StageLayers: []int{60, 1}}, []int{60, 1}},
	} {
		got, err := placement.LayoutOf(fixture.Group(t, parallel.Options{Layout: c.layout})).Stages(61)
		require.NoError(t, err)
		require.Equal(t, c.want, got)
	}
}

func TestNewRefusesWhatIsNoGroup(t *testing.T) {
	two := parallel.Layout{Tensor: 2}
	for says, c := range map[string]struct {
		opts parallel.Options
		edit func([]parallel.Rank)
	}{
		"tensor parallelism is -1":         {opts: parallel.Options{Layout: parallel.Layout{Tensor: -1}}},
		"pipeline parallelism is 65":       {opts: parallel.Options{Layout: parallel.Layout{Pipeline: 65}}},
		"1 or equal to tensor":             {opts: parallel.Options{Layout: parallel.Layout{Tensor: 4, Expert: 2}}},
		"each of the 2 stages needs":       {opts: parallel.Options{Layout: parallel.Layout{StageLayers: []int{3, 0}}}},
		"neither may be negative":          {opts: parallel.Options{Layout: two, Timeout: -1}},
		"takes 4 ranks, but there are 2":   {opts: parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}}},
		"rank 0 must come first":           {parallel.Options{Layout: two}, slices.Reverse[[]parallel.Rank]},
		"a stage but not their arithmetic": {parallel.Options{Layout: two}, func(ranks []parallel.Rank) { ranks[1].Backend = otherSiLU{ranks[1].Backend} }},
	} {
		ranks := fixture.Ranks(t, 2)
		if c.edit != nil {
			c.edit(ranks)
		}
		_, err := parallel.New(t.Context(), c.opts, ranks...)
		require.ErrorContains(t, err, says)
		for _, r := range ranks {
			require.Error(t, r.Backend.Sync(t.Context()), "%s: a backend was left open", says)
		}
	}
}

type otherSiLU struct{ backend.Backend }

func (b otherSiLU) SwiGLU(dst, gate, up backend.Tensor) { b.Backend.SwiGLU(dst, up, gate) }

func TestRanksDoNotWaitForEverForEachOther(t *testing.T) {
	ranks := fixture.Ranks(t, 2)
	_, err := parallel.New(t.Context(), parallel.Options{Layout: parallel.Layout{Tensor: 2}, Timeout: 50 * time.Millisecond}, ranks[0])
	require.ErrorContains(t, err, "rank 0 was waiting for rank 1: no answer within 50ms")

	ranks = fixture.Ranks(t, 2)
	err = parallel.Serve(t.Context(), ranks[1], parallel.ServeOptions{Timeout: 50 * time.Millisecond})
	require.ErrorContains(t, err, "rank 1 was waiting for rank 0: no answer within 50ms")
}

func TestAnIdleGroupOutlivesItsTimeout(t *testing.T) {
	b := fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Pipeline: 2}, Timeout: time.Second})
	ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
	defer cancel()
	select {
	case <-parallel.Done(b):
	case <-ctx.Done():
	}
	require.NoError(t, placement.GroupOf(b).Err())
}

func TestAnotherHostsFilesMustBeTheSame(t *testing.T) {
	dir, other := fixture.Copy(t, "llama"), fixture.Copy(t, "llama")
	fixture.EditTensors(t, other, func(ts fixture.Tensors) { ts["model.norm.weight"].Data[0]++ })
	files, err := safetensors.Open(dir)
	require.NoError(t, err)
	defer func() { require.NoError(t, files.Close()) }()
	group := placement.GroupOf(fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}))

	_, err = group.Attach(other, files)
	require.ErrorContains(t, err, "on rank 1, the tensors in "+other+" differ")
	_, err = group.Attach(filepath.Join(dir, "absent"), files)
	require.ErrorIs(t, err, os.ErrNotExist)
	attached, err := group.Attach(dir, files)
	require.NoError(t, err)
	attached.Release()
}
