package draft

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestQwen35sMTPFollowsSpeculatorsRoundForRound(t *testing.T) {
	for name, layouts := range map[string][]parallel.Layout{
		"qwen3.5":     {{Tensor: 2, Pipeline: 2}},
		"qwen3.5-moe": {{Tensor: 4}, {Tensor: 2, Expert: 2}, {Pipeline: 3}},
	} {
		dir, rounds := fixture.Path(name), fixture.Path(name, "mtp.json")
		t.Run(name, func(t *testing.T) {
			m, b := openTarget(t, dir)
			e := openMTP(t, dir, m, EagleOptions{Backend: b})
			require.NoError(t, errors.Join(m.LimitCache(0, 1024), e.LimitCache(0, 1024)))
			require.Equal(t, "mtp.layers.0, the model's MTP layer", e.String())
			requireRoundsIn(t, rounds, m, e)
			// This one cannot share the target's tables.
			requireRoundsIn(t, rounds, m, openMTP(t, dir, m, EagleOptions{Backend: fixture.CPU(t, cpu.Options{})}))
			require.NoError(t, spectest.CheckDraft(t.Context(), e, m))
		})
		for _, layout := range layouts {
			t.Run(fmt.Sprint(name, "/", layout), func(t *testing.T) {
				b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
				m, err := target.Open(t.Context(), dir, target.Options{Backend: b, CacheType: quant.F32})
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, m.Close()) })
				requireRoundsIn(t, rounds, m, openMTP(t, dir, m, EagleOptions{Backend: b}))
			})
		}
	}
}

func TestQwen35UnderTheNamesThatTrainersSave(t *testing.T) {
	const decoder, tower = "model.language_model.", "model.visual."
	for _, names := range []*strings.Replacer{
		strings.NewReplacer(decoder, decoder+"language_model.language_model.", tower, decoder+"visual."),
		strings.NewReplacer(tower, decoder+"visual."),
		strings.NewReplacer(decoder, "language_model.model.", "lm_head", "language_model.lm_head", tower, "visual."),
		strings.NewReplacer(decoder, "language_model.model.", "lm_head", "language_model.lm_head", "mtp.", "language_model.mtp."),
	} {
		dir := fixture.Copy(t, "qwen3.5")
		fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
			ts.SetF32(tower+"pos_embed.weight", nil, 1)
			stored := maps.Clone(ts)
			clear(ts)
			for name, tensor := range stored {
				ts[names.Replace(name)] = tensor
			}
		})
		m, b := openTarget(t, dir)
		requireRoundsIn(t, fixture.Path("qwen3.5", "mtp.json"), m, openMTP(t, dir, m, EagleOptions{Backend: b}))
	}
}

func TestQwen35sMTPInOtherForms(t *testing.T) {
	dir := fixture.Copy(t, "qwen3.5")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"text_config.mtp_num_hidden_layers": 2})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SetF32("mtp.layers.1.input_layernorm.weight", nil, 1) })
	m, b := openTarget(t, dir)
	e := openMTP(t, dir, m, EagleOptions{Backend: b})
	require.Equal(t, "mtp.layers.0, the first of the model's 2 MTP layers", e.String())
	requireRoundsIn(t, fixture.Path("qwen3.5", "mtp.json"), m, e)

	fixture.EditJSON(t, dir, "config.json", map[string]any{"text_config.mtp_use_dedicated_embeddings": true})
	_, err := OpenMTP(t.Context(), dir, m, EagleOptions{Backend: b})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "mtp_use_dedicated_embeddings")
}
