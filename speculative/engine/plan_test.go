package engine_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func newPlan(t *testing.T, model string, opts engine.Options, devices engine.Devices) *engine.Plan {
	t.Helper()
	plan, err := engine.NewPlan(t.Context(), model, opts, devices)
	require.NoError(t, err)
	return plan
}

func TestAPlanGivesWhatEachRankHolds(t *testing.T) {
	for i, storage := range fixture.Storages {
		family := fixture.Families[i%len(fixture.Families)]
		model, opts := fixture.Wide(t, family, storage), engine.Options{Draft: fixture.WideEagle(t, family), DraftQuantize: quant.None}
		layouts := []parallel.Layout{{Tensor: 4, Pipeline: 2}}
		if family != fixture.Llama {
			layouts = append(layouts, parallel.Layout{Tensor: 4, Expert: 4})
		}
		for _, layout := range layouts {
			t.Run(fmt.Sprint(family, "/", storage, "/", layout), func(t *testing.T) {
				plan := newPlan(t, model, opts, engine.Devices{Layout: layout})
				ranks, tallies := fixture.TalliedRanks(t, layout.Ranks())
				opts.Backend = fixture.Group(t, parallel.Options{Layout: layout}, ranks...)
				clear(tallies) // of the ranks' check of each other
				e := open(t, model, opts)
				require.Equal(t, e.Info().MaxContext, plan.MaxContext)
				require.Equal(t, e.Info().Draft, plan.Draft)
				for rank, want := range tallies {
					const probes = 2 * 4 * quant.Int8Group // with which Open tries the formats
					if plan.Ranks[rank].Stage == plan.Ranks[len(ranks)-1].Stage {
						want.Weights -= probes
					}
					require.Equal(t, [2]int64{want.Weights, want.CacheTokenBytes}, [2]int64{plan.Ranks[rank].Weights, plan.Ranks[rank].CacheTokenBytes}, "rank %d", rank)
				}
			})
		}
	}
}

func TestAPlanGivesWhatAPassReads(t *testing.T) {
	// Of a Wide Llama in BF16, a rank of two has 4 query heads of 32, 1 key head and 128 channels.
	const hidden, matrices, norms, cached = 64, (128 + 32 + 32 + 128 + 3*128) * 64, 2 * 64, 2 * 32
	plan := newPlan(t, fixture.Wide(t, fixture.Llama, fixture.BF16), engine.Options{}, engine.Devices{Layout: parallel.Layout{Tensor: 2}})
	for rank, tokens := range []int64{167, 166} {
		for rows, work := range map[int64]engine.Work{1: plan.Ranks[rank].Plain, 4: plan.Ranks[rank].Round} {
			embedded := int64(1-rank) * hidden // token 0 is rank 0's
			require.Equal(t, engine.Work{
				WeightsRead: 2 * (5*(matrices+norms) + hidden + tokens*hidden), CacheRead: 2 * 5 * cached,
				Sent: 4 * rows * (embedded + 2*5*hidden + tokens), Exchanges: 1 + 2*5 + 1,
			}, work)
		}
	}

	// A token reads 3 experts in 10, and four read all but 0.7⁴ of them.
	const experts = 4 * 10 * 3 * 256 * 64 * 2
	kimi := newPlan(t, fixture.Wide(t, fixture.Kimi, fixture.BF16), engine.Options{}, engine.Devices{}).Ranks[0]
	require.InDelta(t, experts*(1-0.2401-0.3), kimi.Round.WeightsRead-kimi.Plain.WeightsRead, 4)
}

func TestAPlanGivesWhatARoundSends(t *testing.T) {
	// With zeros for their output matrices, the model and its head always agree on token 0, as in a plan.
	model, head := fixture.Wide(t, fixture.Kimi, fixture.BF16), fixture.WideEagle(t, fixture.Kimi)
	fixture.EditTensors(t, model, func(ts fixture.Tensors) { clear(ts["language_model.lm_head.weight"].Data) })
	fixture.EditTensors(t, head, func(ts fixture.Tensors) { clear(ts["lm_head.weight"].Data) })
	for _, quantize := range []quant.Format{quant.None, quant.Int8} {
		layout, opts := parallel.Layout{Tensor: 4, Pipeline: 2}, engine.Options{Draft: head, DraftTokens: 2, Quantize: quantize}
		plan := newPlan(t, model, opts, engine.Devices{Layout: layout})
		sentFor := func(rounds int) []fixture.Tally {
			ranks, tallies := fixture.TalliedRanks(t, layout.Ranks())
			opts.Backend = fixture.Group(t, parallel.Options{Layout: layout}, ranks...)
			r := succeed(t, open(t, model, opts).GenerateTokens(t.Context(), []int{0}, engine.Request{MaxTokens: 1 + 3*rounds}))
			require.Equal(t, rounds, r.summary.Stats.Rounds)
			return slices.Clone(tallies)
		}
		before, after := sentFor(2), sentFor(3)
		for rank, planned := range plan.Ranks {
			require.Equal(t, after[rank].Sent-before[rank].Sent, planned.Round.Sent, "rank %d", rank)
		}
	}
}

func TestTheFullestRankBoundsTheContext(t *testing.T) {
	model, layout := fixture.Wide(t, fixture.Kimi, fixture.BF16), parallel.Layout{StageLayers: []int{1, 4}}
	ranks := newPlan(t, model, engine.Options{}, engine.Devices{Layout: layout}).Ranks
	require.Equal(t, int64(4*(64+8)*2), ranks[1].CacheTokenBytes)

	// Of so little memory, half is kept for passes.
	plan := newPlan(t, model, engine.Options{}, engine.Devices{Layout: layout, Memory: []int64{1e9, ranks[1].Weights + 2*100*ranks[1].CacheTokenBytes}})
	require.Equal(t, [2]int{96, 96}, [2]int{plan.CacheTokens, plan.MaxContext})
	opts := engine.Options{Backend: fixture.Group(t, parallel.Options{Layout: layout}), CacheSize: 100 * ranks[1].CacheTokenBytes}
	for range 2 { // the first engine's cache is not the second's
		require.Equal(t, 96, open(t, model, opts).Info().MaxContext)
	}

	plan, err := engine.NewPlan(t.Context(), model, engine.Options{}, engine.Devices{Layout: layout, Memory: []int64{ranks[1].Weights - 1}})
	var lack *backend.MemoryError
	require.ErrorAs(t, err, &lack)
	require.Equal(t, backend.MemoryError{Needed: ranks[1].Weights, Free: ranks[1].Weights - 1}, *lack)
	require.ErrorContains(t, err, "on rank 1, the weights take")
	require.Equal(t, ranks, plan.Ranks)
}

func TestAPlanChecksEveryTensorAndTheDraft(t *testing.T) {
	spoiled := fixture.Copy(t, "kimi-int4")
	fixture.EditTensors(t, spoiled, func(ts fixture.Tensors) {
		delete(ts, "language_model.model.layers.4.mlp.experts.5.up_proj.weight_scale")
	})
	_, err := engine.NewPlan(t.Context(), spoiled, engine.Options{}, engine.Devices{})
	require.ErrorContains(t, err, "experts.5.up_proj.weight_scale")
	for _, draft := range []string{fixture.Path("kimi-eagle31"), fixture.Path("kimi")} {
		_, err = engine.NewPlan(t.Context(), fixture.Wide(t, fixture.Kimi, fixture.BF16), engine.Options{Draft: draft}, engine.Devices{})
		require.ErrorIs(t, err, speculative.ErrMismatch)
	}
	_, err = engine.NewPlan(t.Context(), fixture.Path("kimi"), engine.Options{MaxContext: 1e6}, engine.Devices{})
	require.ErrorContains(t, err, "the target allows up to")
	for _, devices := range []engine.Devices{{Memory: []int64{-1}}, {Memory: []int64{1, 2}}, {Layout: parallel.Layout{Tensor: 2, Expert: 3}}} {
		_, err = engine.NewPlan(t.Context(), fixture.Path("kimi"), engine.Options{}, devices)
		require.ErrorIs(t, err, speculative.ErrInvalid)
	}
}

// Headers from the hub come with zeros for data.
func TestAPlanReadsNoData(t *testing.T) {
	for _, storage := range fixture.Storages {
		model, head := fixture.Wide(t, fixture.Qwen, storage), fixture.WideEagle(t, fixture.Qwen)
		opts, devices := engine.Options{Draft: head, RoundActivations: storage == fixture.ModelOptNVFP4}, engine.Devices{Layout: parallel.Layout{Tensor: 2}}
		want := newPlan(t, model, opts, devices)
		for _, dir := range []string{model, head} {
			fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
				for _, tensor := range ts {
					clear(tensor.Data)
				}
			})
		}
		require.Equal(t, want.Ranks, newPlan(t, model, opts, devices).Ranks, storage)
	}
}

func TestOpenNeedsNoTemporaryFolder(t *testing.T) {
	hub := httptest.NewServer(serveTinyModel)
	defer hub.Close()
	opts := engine.Options{Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir(), Token: "unused"}}
	t.Setenv("HF_HUB_OFFLINE", "")
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	succeed(t, open(t, "tiny/llama", opts).GenerateTokens(t.Context(), []int{5}, engine.Request{MaxTokens: 1}))
}

func TestADraftsPackingRefusesNoSplit(t *testing.T) {
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}})
	e := open(t, fixture.Path("kimi"), engine.Options{Backend: b, Draft: fixture.Path("kimi"), DraftTokens: 2})
	require.Positive(t, succeed(t, e.GenerateTokens(t.Context(), []int{5}, hotRequest)).summary.Stats.Accepted)
}

// A smallCard has no room for any model.
type smallCard struct{ *card }

func (smallCard) FreeMemory() int64 { return 1000 }

func TestPlansAndRefusalsDownloadNoWeights(t *testing.T) {
	var wholeFiles atomic.Int64
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".safetensors") && r.Header.Get("Range") == "" {
			wholeFiles.Add(1)
		}
		serveTinyModel(w, r)
	}))
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "")
	opts := engine.Options{Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir(), Token: "unused"}}
	devices := engine.Devices{Layout: parallel.Layout{Tensor: 2}}
	want := newPlan(t, fixture.Path("llama"), opts, devices)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	require.Equal(t, want, newPlan(t, "tiny/llama", opts, devices))

	small := newCard(t)
	opts.Backend = smallCard{small}
	_, err := engine.Open(t.Context(), "tiny/llama", opts)
	require.ErrorAs(t, err, new(*backend.MemoryError))
	require.Equal(t, -2, small.loads, "only the two formats are tried")

	opts.Backend, opts.Draft = nil, fixture.WideEagle(t, fixture.Llama)
	_, err = engine.Open(t.Context(), "tiny/llama", opts)
	require.ErrorIs(t, err, speculative.ErrMismatch)

	require.Zero(t, wholeFiles.Load())
	cached, err := filepath.Glob(filepath.Join(opts.Hub.CacheDir, "*", "blobs", "*"))
	require.NoError(t, err)
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Zero(t, len(cached)+len(left))
}
