package engine_test

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A card is the CPU behaving as a GPU does: it copies what it loads, and can fail.
type card struct {
	backend.Backend
	inPlace bool // copies nothing after all
	// fault, if set, ends the Load or the Sync that counts down to 0.
	fault        error
	loads, syncs int
}

func newCard(t *testing.T) *card { return &card{Backend: fixture.CPU(t, cpu.Options{})} }

func (c *card) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if c.loads--; c.loads == 0 {
		return nil, c.fault
	}
	if opts.Consumed != nil && !c.inPlace {
		opts.Consumed(m.Data[:len(m.Data)/2])
		opts.Consumed(m.Data[len(m.Data)/2:])
	}
	opts.Consumed = nil
	return c.Backend.Load(m, opts)
}

func (c *card) Sync(ctx context.Context) error {
	err := c.Backend.Sync(ctx)
	if c.syncs--; c.syncs == 0 {
		return cmp.Or(err, c.fault)
	}
	return err
}

func TestLoadProgressRisesToItsTotal(t *testing.T) {
	for _, names := range [][]string{{"kimi-int4", "kimi-eagle31"}, {"llama", "eagle3-llama"}, {"qwen3", "qwen3"}} {
		model, draft := fixture.Path(names[0]), fixture.Copy(t, names[1])
		var reports []engine.Progress
		opts := engine.Options{Backend: newCard(t), Draft: draft, LoadProgress: func(p engine.Progress) { reports = append(reports, p) }}
		open(t, model, opts)

		second := slices.IndexFunc(reports, func(p engine.Progress) bool { return p.Model == draft })
		require.Positive(t, second)
		for name, steps := range map[string][]engine.Progress{model: reports[:second], draft: reports[second:]} {
			last := steps[len(steps)-1]
			require.Equal(t, engine.Progress{Model: name, Done: last.Total, Total: last.Total}, last)
			var done int64
			for _, p := range steps[:len(steps)-1] {
				require.True(t, p.Model == name && p.Total == last.Total && p.Done >= done && p.Done < p.Total, "%+v after %d", p, done)
				done = p.Done
			}
			require.Greater(t, done, last.Total*9/10, name)
			require.Less(t, steps[len(steps)/4].Done, last.Total*9/10, name)
		}

		reports, opts.Backend = nil, &card{Backend: fixture.CPU(t, cpu.Options{}), inPlace: true}
		open(t, model, opts)
		require.Empty(t, reports)
	}
}

func TestADevicesErrorsKeepTheirTypes(t *testing.T) {
	full, failed := &backend.MemoryError{Needed: 9, Free: 2}, &backend.DriverError{Call: "launch", Code: 700}
	var memory *backend.MemoryError
	var driver *backend.DriverError
	model := fixture.Path("kimi-int4")
	for _, draft := range []string{fixture.Path("kimi-eagle31"), model} {
		c := newCard(t)
		opts := engine.Options{Backend: c, Draft: draft, DraftTokens: 2}
		e := open(t, model, opts)
		loads, syncs := -c.loads, -c.syncs

		c.fault = failed
		for wait := 1; wait <= 6; wait++ { // the target's and the draft's, in prefill and after
			c.syncs = wait
			require.ErrorAs(t, failure(t, e.GenerateTokens(t.Context(), []int{5, 6}, engine.Request{MaxTokens: 20, IgnoreEnd: true})), &driver)
		}
		opts.LoadProgress = func(p engine.Progress) { require.False(t, p.Done == p.Total && c.syncs == 0, "a failed load ended") }
		for wait := 1; wait <= syncs; wait++ { // an upload fails late
			c.syncs = wait
			_, err := engine.Open(t.Context(), model, opts)
			require.ErrorAs(t, err, &driver)
		}
		require.Equal(t, 2, syncs)

		opts.LoadProgress, c.fault = nil, full
		for load, name := range map[int]string{
			3:     "in tensor language_model.model.embed_tokens.weight of the model " + model + ", out of",
			26:    "in tensor language_model.model.layers.1.mlp.experts.0.gate_proj.weight_packed of the model",
			loads: " of the draft " + draft + ", out of",
		} {
			c.loads = load
			_, err := engine.Open(t.Context(), model, opts)
			require.ErrorAs(t, err, &memory)
			requireOneLine(t, err, name)
		}
	}
}
