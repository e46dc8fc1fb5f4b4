package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

const (
	tinyMTP  = "deepseek-mtp"
	mtpLayer = "model.layers.3."
	usesMTP  = "mtp: model.layers.3, the model's MTP layer"
)

// requireKeptBits returns the statistics of a greedy request and a seeded one, which reuses the first one's prompt.
func requireKeptBits(t *testing.T, plain, drafted *engine.Engine) (stats speculative.Stats) {
	t.Helper()
	for _, request := range []engine.Request{{Sampling: new(speculative.Sampling), MaxTokens: 12, Logprobs: true}, hotRequest} {
		request.IgnoreEnd = true
		want := succeed(t, plain.GenerateTokens(t.Context(), speculative.Chain(3, 40), request))
		got := succeed(t, drafted.GenerateTokens(t.Context(), speculative.Chain(3, 40), request))
		require.Equal(t, want.tokens, got.tokens)
		require.Equal(t, want.logprobs, got.logprobs)
		stats.Add(got.summary.Stats)
	}
	return stats
}

func TestMTPIsTheDefaultAndKeepsTheModelsBits(t *testing.T) {
	for _, layout := range []parallel.Layout{{}, {Tensor: 2}, {Tensor: 2, Expert: 2}, {Pipeline: 2}} {
		t.Run(fmt.Sprint(layout), func(t *testing.T) {
			var b backend.Backend
			if layout.Ranks() > 1 {
				b = fixture.ServedGroup(t, parallel.Options{Layout: layout})
			}
			plain := open(t, fixture.Path("deepseek"), engine.Options{Backend: b, Draft: engine.DraftNone})
			e := open(t, fixture.Path(tinyMTP), engine.Options{Backend: b, DraftTokens: 3, PrefillChunk: 24})
			require.Equal(t, usesMTP, e.Info().Draft)
			require.Equal(t, []string{mtpLayer + "embed_tokens.weight", mtpLayer + "shared_head.head.weight"}, e.Info().Skipped)
			stats := requireKeptBits(t, plain, e)
			require.Positive(t, stats.Accepted)
			require.Equal(t, 32, stats.Reused)
			requireKeptBits(t, plain, open(t, fixture.Path(tinyMTP), engine.Options{Backend: b, Draft: engine.DraftMTP})) // which may propose trees
		})
	}
}

func TestMTPInQuantizedCheckpoints(t *testing.T) {
	for _, c := range []struct {
		storage    fixture.Storage
		leftInBF16 bool
		layout     parallel.Layout
	}{
		{fixture.DeepSeekFP8, false, parallel.Layout{Tensor: 2}},
		{fixture.Int4, true, parallel.Layout{Tensor: 2, Expert: 2}},
		{fixture.ModelOptNVFP4, true, parallel.Layout{Pipeline: 2}},
		{fixture.AWQ, false, parallel.Layout{}},
	} {
		t.Run(string(c.storage), func(t *testing.T) {
			model, b := fixture.WideMTP(t, c.storage, c.leftInBF16), fixture.Group(t, parallel.Options{Layout: c.layout})
			e := open(t, model, engine.Options{Backend: b, DraftTokens: 2})
			require.Contains(t, e.Info().Draft, "mtp: ")
			require.Positive(t, requireKeptBits(t, open(t, model, engine.Options{Backend: b, Draft: engine.DraftNone}), e).Accepted)
		})
	}
}

func TestTheDefaultGoesWithoutAnMTPLayerThatCannotOpen(t *testing.T) {
	plain := open(t, fixture.Path("deepseek"), engine.Options{Draft: engine.DraftNone})
	for _, c := range []struct {
		edit         func(fixture.Tensors)
		draft, cause string
	}{
		{func(ts fixture.Tensors) {
			maps.DeleteFunc(ts, func(name string, _ safetensors.Tensor) bool { return strings.HasPrefix(name, mtpLayer) })
		}, "^suffix$", "the checkpoint has no tensors of the MTP layer model.layers.3"},
		{func(ts fixture.Tensors) { delete(ts, mtpLayer+"mlp.experts.7.up_proj.weight") }, "^suffix .*not used.*experts.7.up_proj", "experts.7.up_proj.weight is missing"},
		{func(ts fixture.Tensors) { // as when a quantizer copies the layer from an FP8 original
			ts[mtpLayer+"eh_proj.weight"] = safetensors.Tensor{DType: safetensors.F8E4M3, Shape: []int{32, 64}, Data: make([]byte, 32*64)}
		}, "^suffix .*not used.*eh_proj", "eh_proj.weight has type F8_E4M3"},
	} {
		dir := fixture.Copy(t, tinyMTP)
		fixture.EditTensors(t, dir, c.edit)
		for _, b := range []backend.Backend{nil, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Pipeline: 2}})} {
			e := open(t, dir, engine.Options{Backend: b})
			require.Regexp(t, c.draft, e.Info().Draft)
			require.Equal(t, open(t, dir, engine.Options{Draft: engine.DraftNone}).Info().Skipped, e.Info().Skipped)
			requireKeptBits(t, plain, e)
		}
		var log bytes.Buffer
		open(t, dir, engine.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
		require.Equal(t, strings.Count(c.draft, "not used"), strings.Count(log.String(), "not used"), "warnings")
		require.Regexp(t, c.draft, newPlan(t, dir, engine.Options{}, engine.Devices{}).Draft)
		_, err := engine.Open(t.Context(), dir, engine.Options{Draft: engine.DraftMTP})
		requireOneLine(t, err, c.cause)
	}
}

func TestAskingForMTPWhereThereIsNone(t *testing.T) {
	for model, want := range map[string]error{"deepseek": speculative.ErrInvalid, "kimi": speculative.ErrInvalid, "llama": errors.ErrUnsupported} {
		_, err := engine.Open(t.Context(), fixture.Path(model), engine.Options{Draft: engine.DraftMTP})
		require.ErrorIs(t, err, want)
		requireOneLine(t, err, "MTP layers")
	}
	for _, draft := range []string{"", engine.DraftMTP} {
		_, err := engine.Open(t.Context(), fixture.Path(tinyMTP), engine.Options{Draft: draft, Taps: []int{1}})
		require.ErrorIs(t, err, speculative.ErrInvalid)
	}
}

func TestNaNInTheDefaultDraftFailsNoRequest(t *testing.T) {
	dir := fixture.Copy(t, tinyMTP)
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SpoilBF16(mtpLayer+"eh_proj.weight", 3) })
	var log bytes.Buffer
	e := open(t, dir, engine.Options{DraftTokens: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.Equal(t, 32, requireKeptBits(t, open(t, dir, engine.Options{Draft: engine.DraftNone}), e).Reused)
	require.Equal(t, 1, strings.Count(log.String(), "goes on without the draft"))

	err := failure(t, open(t, dir, engine.Options{Draft: engine.DraftMTP, DraftTokens: 2}).GenerateTokens(t.Context(), []int{5}, hotRequest))
	require.ErrorIs(t, err, speculative.ErrNotFinite)
	require.ErrorContains(t, err, mtpLayer+"eh_proj.weight")
}

func TestTheDefaultDraftNeverCostsContext(t *testing.T) {
	model := fixture.Path(tinyMTP)
	plan := func(opts engine.Options, memory ...int64) *engine.Plan {
		return newPlan(t, model, opts, engine.Devices{Memory: memory})
	}
	alone, with := plan(engine.Options{Draft: engine.DraftSuffix}).Ranks[0], plan(engine.Options{}).Ranks[0]
	require.Equal(t, alone.CacheTokenBytes*4/3, with.CacheTokenBytes)

	// Half of what the weights leave is kept for passes.
	require.Equal(t, usesMTP, plan(engine.Options{}, with.Weights+2*512*with.CacheTokenBytes).Draft)
	for memory, cause := range map[int64]string{
		with.Weights - 1: "the weights take", with.Weights + 2*511*with.CacheTokenBytes: "shorten the longest context from 512 to 480 tokens",
	} {
		got := plan(engine.Options{}, memory)
		require.Contains(t, got.Draft, cause)
		require.Equal(t, plan(engine.Options{Draft: engine.DraftSuffix}, memory).MaxContext, got.MaxContext)
		require.Equal(t, alone, got.Ranks[0])
	}

	for opts, want := range map[*engine.Options][2]any{
		{}: {512, "suffix"}, {MaxContext: 384}: {384, "mtp"}, {Draft: engine.DraftMTP}: {384, "mtp"},
	} {
		opts.CacheSize = 512 * alone.CacheTokenBytes
		info := open(t, model, *opts).Info()
		require.Equal(t, want, [2]any{info.MaxContext, strings.Trim(strings.Fields(info.Draft)[0], ":")})
	}
}

// A sizedCard has so many bytes free, whatever it holds.
type sizedCard struct {
	*card
	free int64
}

func (c sizedCard) FreeMemory() int64 { return c.free }

func TestACardWithoutRoomForMTPOpensTheModel(t *testing.T) {
	model := fixture.Path(tinyMTP)
	plain := newCard(t)
	open(t, model, engine.Options{Backend: plain, Draft: engine.DraftNone})

	small := sizedCard{newCard(t), newPlan(t, model, engine.Options{}, engine.Devices{}).Ranks[0].Weights - 1}
	require.Contains(t, open(t, model, engine.Options{Backend: small}).Info().Draft, "not used")
	require.Equal(t, plain.loads, small.loads, "the layer is not even copied")

	surprised := newCard(t)
	surprised.loads, surprised.fault = 9-plain.loads, &backend.MemoryError{Needed: 9, Free: 2}
	e := open(t, model, engine.Options{Backend: surprised})
	require.Regexp(t, "^suffix .*"+mtpLayer, e.Info().Draft)
	succeed(t, e.GenerateTokens(t.Context(), []int{5}, hotRequest))
}

func TestAPlanHoldsOnlyTheMTPLayersOwnWeights(t *testing.T) {
	var own, embedding int64
	for name, tensor := range fixture.ReadTensors(t, fixture.Path(tinyMTP)) {
		if name == "model.embed_tokens.weight" {
			embedding = int64(len(tensor.Data))
		} else if strings.HasPrefix(name, mtpLayer) && !strings.Contains(name, "embed_tokens") && !strings.Contains(name, "shared_head.head") {
			own += int64(len(tensor.Data))
		}
	}
	added := func(opts engine.Options, stages int) int64 {
		devices := engine.Devices{Layout: parallel.Layout{Pipeline: stages}}
		with := newPlan(t, fixture.Path(tinyMTP), opts, devices)
		return with.Ranks[stages-1].Weights - newPlan(t, fixture.Path("deepseek"), opts, devices).Ranks[stages-1].Weights
	}
	require.Equal(t, own, added(engine.Options{}, 1))
	require.Equal(t, own+embedding, added(engine.Options{}, 2), "the model's embedding is on the first stage")
	for _, opts := range []engine.Options{{Quantize: quant.Int8}, {DraftQuantize: quant.Int8}} {
		require.Less(t, added(opts, 1), own)
	}

	var reports []engine.Progress
	open(t, fixture.Path(tinyMTP), engine.Options{Backend: newCard(t), LoadProgress: func(p engine.Progress) { reports = append(reports, p) }})
	require.True(t, slices.Contains(reports, engine.Progress{Model: engine.DraftMTP, Done: own, Total: own}))
}

func TestMTPComesWithItsModelFromTheHub(t *testing.T) {
	hub := httptest.NewServer(serveFixture(tinyMTP))
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "")
	for _, draft := range []string{"", engine.DraftMTP} {
		opts := engine.Options{Draft: draft, DraftTokens: 3, Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir(), Token: "unused"}}
		require.Equal(t, newPlan(t, fixture.Path(tinyMTP), opts, engine.Devices{}), newPlan(t, "tiny/mtp", opts, engine.Devices{}))
		e := open(t, "tiny/mtp", opts)
		require.Equal(t, usesMTP, e.Info().Draft)
		require.Positive(t, succeed(t, e.GenerateTokens(t.Context(), []int{5}, hotRequest)).summary.Stats.Accepted)
	}
}
