package engine_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

// An auditor is a backend that notes the options of the weights that it multiplies by, and of its caches.
// As it releases a weight that may be evicted, it evicts and reads it, which crashes if the file is unmapped.
type auditor struct {
	backend.Backend
	t *testing.T

	products, caches map[backend.Arithmetic]int
	last             backend.LoadOptions // of the latest product
	evictable        int
}

type auditedWeight struct {
	backend.Weight
	opts    backend.LoadOptions
	release func()
}

func (w *auditedWeight) Release() {
	w.release()
	w.Weight.Release()
}

func newAuditor(t *testing.T, b backend.Backend) *auditor {
	return &auditor{Backend: b, t: t, products: map[backend.Arithmetic]int{}, caches: map[backend.Arithmetic]int{}}
}

func (a *auditor) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	w, err := a.Backend.Load(m, opts)
	if err != nil || m.Rows == 1 {
		return w, err
	}
	audited := &auditedWeight{w, opts, func() {}}
	if opts.Evict != nil {
		assert.False(a.t, opts.Copy)
		a.evictable++
		before := bytes.Clone(m.Data)
		audited.release = sync.OnceFunc(func() {
			opts.Evict(m.Data)
			assert.True(a.t, bytes.Equal(before, m.Data))
		})
	}
	return audited, nil
}

func (a *auditor) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	a.caches[layout.Arithmetic]++
	return a.Backend.NewCache(layout)
}

func (a *auditor) MatMul(x backend.Tensor, products ...backend.Product) {
	for _, p := range products {
		w := p.Weight.(*auditedWeight)
		a.products[w.opts.Arithmetic]++
		a.last, p.Weight = w.opts, w.Weight
		a.Backend.MatMul(x, p)
	}
}

func (a *auditor) Ops() []op.Op  { return a.Backend.(op.Runner).Ops() }
func (a *auditor) RunOp(o op.Op) { op.Run(a.Backend, o) }

func (a *auditor) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	a.Backend.Embed(dst, table.(*auditedWeight).Weight, ids)
}

func (a *auditor) MatMulHeads(dst, x backend.Tensor, w backend.Weight, heads backend.Heads) {
	a.Backend.MatMulHeads(dst, x, w.(*auditedWeight).Weight, heads)
}

func (a *auditor) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	inner := func(w backend.Weight) backend.Weight {
		a.products[w.(*auditedWeight).opts.Arithmetic]++
		return w.(*auditedWeight).Weight
	}
	var own []backend.Expert
	for _, e := range experts {
		own = append(own, backend.Expert{Gate: inner(e.Gate), Up: inner(e.Up), Down: inner(e.Down)})
	}
	return a.Backend.NewExperts(own)
}

func (a *auditor) run(model string, opts engine.Options, prompt, tokens int) {
	clear(a.products) // of the probe that ranks run as they meet
	e := open(a.t, model, opts)
	succeed(a.t, e.GenerateTokens(a.t.Context(), make([]int, prompt), engine.Request{MaxTokens: tokens, IgnoreEnd: true}))
	require.NoError(a.t, e.Close())
}

func (a *auditor) requireOnly(want backend.Arithmetic, caches int) {
	a.t.Helper()
	require.Equal(a.t, map[backend.Arithmetic]int{want: caches}, a.caches)
	require.Len(a.t, a.products, 1)
	require.Positive(a.t, a.products[want])
	require.Positive(a.t, a.evictable)
}

func TestArithmeticReachesTheBackend(t *testing.T) {
	const auto, f32 = backend.ArithmeticAuto, backend.ArithmeticF32
	for _, c := range []struct {
		asked backend.Arithmetic
		cache quant.Format
		want  backend.Arithmetic
	}{{"", "", auto}, {auto, quant.BF16, auto}, {f32, "", f32}, {"", quant.F32, f32}, {auto, quant.F32, f32}} {
		for _, draft := range []string{"qwen2", "eagle3-llama", "eagle31-mla"} {
			a := newAuditor(t, fixture.CPU(t, cpu.Options{}))
			a.run(fixture.Path("llama"), engine.Options{Backend: a, Draft: fixture.Path(draft), DraftTokens: 2, Arithmetic: c.asked, CacheType: c.cache}, 3, 4)
			a.requireOnly(c.want, 2)
		}
	}

	t.Run("tied tables", func(t *testing.T) {
		a := newAuditor(t, fixture.CPU(t, cpu.Options{}))
		a.run(fixture.Path("qwen3"), engine.Options{Backend: a}, 3, 1)
		a.requireOnly(auto, 1)
		require.NotNil(t, a.last.Evict)
	})

	t.Run("experts and expansion, but no router", func(t *testing.T) {
		a := newAuditor(t, fixture.CPU(t, cpu.Options{}))
		a.run(fixture.Path("kimi"), engine.Options{Backend: a, ExpandPrompts: true}, 400, 1)
		require.Equal(t, map[backend.Arithmetic]int{auto: 2}, a.caches)
		require.Equal(t, 4+5, a.products[""], "a router in each mixture, and kv_b_proj in each layer")
		require.Positive(t, a.products[auto])
	})

	t.Run("no keys or values in a mixture with grouped attention", func(t *testing.T) {
		for model, want := range map[string]int{"granite-moe": 2*3 + 3, "qwen3-moe": 2*4 + 3} {
			a := newAuditor(t, fixture.CPU(t, cpu.Options{}))
			a.run(fixture.Path(model), engine.Options{Backend: a}, 3, 1)
			require.Equal(t, want, a.products[""], "two projections in each layer, and the routers")
		}
	})

	t.Run("another process", func(t *testing.T) {
		ranks := fixture.Ranks(t, 2)
		a := newAuditor(t, ranks[1].Backend)
		served := make(chan error, 1)
		ranks[1].Backend = a
		go func() { served <- parallel.Serve(context.Background(), ranks[1], parallel.ServeOptions{}) }()
		b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks[0])
		a.run(fixture.Wide(t, fixture.Llama, fixture.BF16), engine.Options{Backend: b}, 3, 1)
		require.NoError(t, errors.Join(b.Close(), <-served))
		a.requireOnly(auto, 1)
	})

	t.Run("a target by itself", func(t *testing.T) {
		a := newAuditor(t, fixture.CPU(t, cpu.Options{}))
		m, err := target.Open(t.Context(), fixture.Path("llama"), target.Options{Backend: a})
		require.NoError(t, err)
		require.NoError(t, m.Close())
		require.Equal(t, map[backend.Arithmetic]int{"": 1}, a.caches)
		_, err = target.Open(t.Context(), fixture.Path("llama"), target.Options{Backend: a, Arithmetic: "bf16"})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	})
}
