package draft

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

const tinyMTP = "deepseek-mtp"

func openMTP(t *testing.T, dir string, m speculative.Target, opts EagleOptions) *Eagle {
	t.Helper()
	opts.CacheType = quant.F32
	e, err := OpenMTP(t.Context(), dir, m, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

// requireMTPRounds follows the oracle's layer, which was trained for its target, and so is accepted at every length.
func requireMTPRounds(t *testing.T, m speculative.Target, e *Eagle) {
	t.Helper()
	requireRoundsIn(t, fixture.Path(tinyMTP, "expected.json"), m, e)
}

func requireRoundsIn(t *testing.T, path string, m speculative.Target, e *Eagle) {
	t.Helper()
	type oracle struct {
		Cases []struct {
			Prompt, Tokens []int
			Rounds         []struct {
				Proposed []int
				Accepted int
				Logits   []float32 `json:"last_logits"`
			}
		}
	}
	for _, c := range fixture.JSON[oracle](t, path).Cases {
		r := &recorder{Eagle: e}
		decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: r, DraftTokens: 3})
		require.NoError(t, err)
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: c.Prompt})
		require.NoError(t, err)
		decoder.Round(t.Context(), g)
		for i, want := range c.Rounds {
			before := g.Stats().Accepted
			decoder.Round(t.Context(), g)
			require.NoError(t, g.Err())
			require.Equal(t, want.Proposed, r.proposed[i], "round %d", i)
			require.InDeltaSlice(t, want.Logits, r.logits[i], eagleTolerance, "round %d", i)
			require.Equal(t, want.Accepted, g.Stats().Accepted-before, "round %d", i)
		}
		require.NoError(t, g.Close())
		require.Len(t, g.Tokens(), len(c.Tokens))
		for i, token := range g.Tokens() {
			require.Equal(t, c.Tokens[i], token.ID)
		}
	}
}

func TestMTPFollowsItsReferenceRoundForRound(t *testing.T) {
	dir := fixture.Path(tinyMTP)
	m, b := openTarget(t, dir)
	requireMTPRounds(t, m, openMTP(t, dir, m, EagleOptions{Backend: b}))
	// These two cannot share the target's tables.
	requireMTPRounds(t, m, openMTP(t, dir, m, EagleOptions{Backend: fixture.CPU(t, cpu.Options{})}))
	requireMTPRounds(t, m, openMTP(t, dir, struct{ speculative.Target }{m}, EagleOptions{Backend: b}))

	// A copy that lacks the layer can take it from the original.
	m, b = openTarget(t, fixture.Path("deepseek"))
	requireMTPRounds(t, m, openMTP(t, dir, m, EagleOptions{Backend: b}))
}

func TestMTPFollowsItsReferenceOnSeveralRanks(t *testing.T) {
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Tensor: 2, Expert: 2}, {Pipeline: 3}, {Tensor: 2, Pipeline: 2}} {
		t.Run(fmt.Sprint(layout), func(t *testing.T) {
			b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
			m, err := target.Open(t.Context(), fixture.Path(tinyMTP), target.Options{Backend: b, CacheType: quant.F32})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, m.Close()) })
			requireMTPRounds(t, m, openMTP(t, fixture.Path(tinyMTP), m, EagleOptions{Backend: b}))
		})
	}
}

func TestMTPInOtherSpellings(t *testing.T) {
	for name, rename := range map[string]func(ts fixture.Tensors, name string){
		"without the repeated tables": func(ts fixture.Tensors, name string) {
			if strings.Contains(name, "3.embed_tokens") || strings.Contains(name, "shared_head.head") {
				delete(ts, name)
			}
		},
		"in a model that sees": func(ts fixture.Tensors, name string) {
			ts["language_model."+name] = ts[name]
			delete(ts, name)
		},
		"before a second layer": func(ts fixture.Tensors, name string) {
			if part, ok := strings.CutPrefix(name, "model.layers.3."); ok {
				ts.SetF32("model.layers.4."+part, nil, 1)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Copy(t, tinyMTP)
			fixture.EditJSON(t, dir, "config.json", map[string]any{"num_nextn_predict_layers": fixture.Absent, "num_mtp_layers": 2})
			fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
				for name := range maps.Clone(ts) {
					rename(ts, name)
				}
			})
			m, b := openTarget(t, dir)
			e := openMTP(t, dir, m, EagleOptions{Backend: b})
			require.Equal(t, "model.layers.3, the first of the model's 2 MTP layers", e.String())
			requireMTPRounds(t, m, e)
		})
	}
}

func TestMTPConforms(t *testing.T) {
	m, b := openTarget(t, fixture.Path(tinyMTP))
	require.NoError(t, m.LimitCache(0, 1024))
	for _, format := range []quant.Format{quant.None, quant.Int8} {
		e := openMTP(t, fixture.Path(tinyMTP), m, EagleOptions{Backend: b, Quantize: format})
		require.NoError(t, e.LimitCache(0, 1024))
		require.NoError(t, spectest.CheckDraft(t.Context(), e, m), format)
	}
}

func TestMTPProposesTheSameBitsColdAndWarm(t *testing.T) {
	m, b := openTarget(t, fixture.Path(tinyMTP))
	e := openMTP(t, fixture.Path(tinyMTP), m, EagleOptions{Backend: b})
	require.NoError(t, errors.Join(m.LimitCache(0, 1024), e.LimitCache(0, 1024)))
	r, request := &recorder{Eagle: e}, speculative.Request{Prompt: speculative.Chain(3, 90), MaxTokens: 3}
	for _, reused := range []int{0, 64} {
		require.Equal(t, reused, fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: 1, PrefillChunk: 37}, request)[0].Stats.Reused)
	}
	require.Equal(t, r.logits[0], r.logits[1])
}

// A tableCounter counts the matrices with a row for each token that it loads.
type tableCounter struct {
	backend.Backend
	tokens, loaded int
}

func (c *tableCounter) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if m.Rows == c.tokens {
		c.loaded++
	}
	return c.Backend.Load(m, opts)
}

func TestMTPSharesTheTargetsTables(t *testing.T) {
	b := &tableCounter{Backend: fixture.CPU(t, cpu.Options{}), tokens: 128}
	m, err := target.Open(t.Context(), fixture.Path(tinyMTP), target.Options{Backend: b})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	require.NoError(t, openMTP(t, fixture.Path(tinyMTP), m, EagleOptions{Backend: b}).Close())
	require.Equal(t, 2, b.loaded)
	fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: []int{1}, MaxTokens: 2}) // they outlive the draft
}

func TestMTPFaultsAreNamed(t *testing.T) {
	m, b := openTarget(t, fixture.Path(tinyMTP))
	openError := func(dir string, m speculative.Target, opts EagleOptions) error {
		opts.Backend = b
		_, err := OpenMTP(t.Context(), dir, m, opts)
		return err
	}
	const layer = "model.layers.3."
	for cause, edit := range map[string]func(fixture.Tensors){
		layer + "hnorm.weight is missing":  func(ts fixture.Tensors) { delete(ts, layer+"hnorm.weight") },
		layer + "eh_proj.weight has shape": func(ts fixture.Tensors) { ts[layer+"eh_proj.weight"] = ts[layer+"enorm.weight"] },
		layer + "e_proj.weight is not":     func(ts fixture.Tensors) { ts[layer+"e_proj.weight"] = ts[layer+"enorm.weight"] },
		"no tensors of the MTP layer model.layers.3": func(ts fixture.Tensors) {
			for name := range ts {
				if strings.HasPrefix(name, layer) && name != layer+"embed_tokens.weight" {
					delete(ts, name)
				}
			}
		},
	} {
		dir := fixture.Copy(t, tinyMTP)
		fixture.EditTensors(t, dir, edit)
		require.ErrorContains(t, openError(dir, m, EagleOptions{}), cause)
	}
	require.ErrorContains(t, openError(fixture.Path("deepseek"), m, EagleOptions{}), "num_nextn_predict_layers is missing or 0")
	require.ErrorIs(t, openError(fixture.Path("llama"), m, EagleOptions{}), errors.ErrUnsupported)
	require.ErrorIs(t, openError(fixture.Path(tinyMTP), m, EagleOptions{Taps: []int{1}}), speculative.ErrInvalid)
	require.ErrorIs(t, openError(fixture.Path(tinyMTP), nil, EagleOptions{}), speculative.ErrInvalid)

	err := openError(fixture.Path(tinyMTP), &spectest.Target{Vocabulary: 128}, EagleOptions{})
	require.ErrorIs(t, err, speculative.ErrMismatch)
	require.ErrorIs(t, openError(fixture.Path(tinyMTP), withoutFinalTaps{m}, EagleOptions{}), speculative.ErrMismatch)
}

type withoutFinalTaps struct{ speculative.Target }

func (w withoutFinalTaps) Info() speculative.TargetInfo {
	info := w.Target.Info()
	info.FinalTaps = false
	return info
}
