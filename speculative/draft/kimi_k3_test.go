package draft

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// kimiK3Drafts has, for each stream of taps, what the makers' code drafts from mlx-lm's states.
func kimiK3Drafts(t *testing.T) map[string]streamOracle {
	return fixture.JSON[map[string]streamOracle](t, fixture.Path("kimi-k3", "drafts.json"))
}

type streamOracle struct {
	Eagle  eagleOracle
	Blocks map[string]fixture.BlockCase
}

// blockForKimiK3 then taps the input of layer 1, and the state after the last layer.
func blockForKimiK3(t *testing.T, name string, config edits) (dir string) {
	dir = fixture.BlockDrafts(t)[name].Write(t)
	fixture.EditJSON(t, dir, "config.json", edits{"num_target_layers": 5})
	fixture.EditJSON(t, dir, "config.json", config)
	return dir
}

func TestDraftsForKimiK3FollowTheirMakersInEachStream(t *testing.T) {
	alone, b := openTarget(t, fixture.Path("kimi-k3"))
	group := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}})
	sharded, err := target.Open(t.Context(), fixture.Path("kimi-k3"), target.Options{Backend: group, CacheType: quant.F32})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sharded.Close()) })

	for stream, want := range kimiK3Drafts(t) {
		for m, opts := range map[*target.Model]EagleOptions{alone: {Backend: b, TapStream: stream}, sharded: {Backend: group, TapStream: stream}} {
			requireHeadOracle(t, m, openHead(t, fixture.Path("kimi-eagle31"), m, opts), want.Eagle)
			for name, c := range want.Blocks {
				requireRounds(t, m, openBlock(t, blockForKimiK3(t, name, nil), m, opts), []fixture.BlockCase{c})
			}
		}
	}
}

func TestATapStreamIsAskedForNamedOrGuessed(t *testing.T) {
	m, b := openTarget(t, fixture.Path("kimi-k3"))
	const asked, named, guessed = " stream (as asked)", " stream (as config.json names it)", " stream (a guess"
	for _, c := range []struct {
		block        string
		config       edits
		option, says string
	}{
		{"", nil, "", "prefix" + guessed},
		{"", edits{"aux_hidden_stream": "attn_res"}, "", "attn_res" + named},
		{"", edits{"eagle_config.aux_hidden_stream": "attn_res"}, "", "attn_res" + named},
		{"", edits{"aux_hidden_stream": "attn_res"}, "prefix", "prefix" + asked},
		{"trained-dflash", nil, "", "attn_res" + guessed},
		{"speculators-dspark", edits{"aux_hidden_state_layer_ids": []int{1, 4}}, "", "prefix" + guessed},
		{"trained-dspark", edits{"aux_hidden_stream": "prefix"}, "", "prefix" + named},
		{"trained-dflash", edits{"aux_hidden_stream": "prefix", "dflash_config.aux_hidden_stream": "attn_res"}, "", "attn_res" + named},
		{"trained-dflash2", edits{"aux_hidden_stream": "other"}, "prefix", "prefix" + asked},
	} {
		var d interface {
			speculative.Draft
			String() string
		}
		if opts := (EagleOptions{Backend: b, TapStream: c.option}); c.block == "" {
			dir := fixture.Copy(t, "kimi-eagle31")
			fixture.EditJSON(t, dir, "config.json", c.config)
			d = openHead(t, dir, m, opts)
		} else {
			d = openBlock(t, blockForKimiK3(t, c.block, c.config), m, opts)
		}
		require.Contains(t, d.String(), c.says)
		require.Equal(t, c.says[0] == 'a', d.Info().MixedTaps, c.says)
	}

	_, err := OpenBlock(t.Context(), blockForKimiK3(t, "trained-dflash", edits{"aux_hidden_stream": "other"}), m, BlockOptions{Backend: b})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, `aux_hidden_stream "other"`)
	_, err = OpenEagle(t.Context(), fixture.Path("kimi-eagle31"), m, EagleOptions{Backend: b, TapStream: "mixed"})
	require.ErrorIs(t, err, speculative.ErrInvalid)
	k2, _ := openTarget(t, fixture.Path("kimi"))
	_, err = OpenEagle(t.Context(), fixture.Path("kimi-eagle31"), k2, EagleOptions{Backend: b, TapStream: "attn_res"})
	require.ErrorIs(t, err, speculative.ErrMismatch)
}

// The published head's training config has this key, and the engines that serve it rotate all the same.
func TestAHeadIgnoresMLAUseNope(t *testing.T) {
	m, b := openTarget(t, fixture.Path("kimi-k3"))
	dir := fixture.Copy(t, "kimi-eagle31")
	fixture.EditJSON(t, dir, "config.json", edits{"mla_use_nope": true})
	requireHeadOracle(t, m, openHead(t, dir, m, EagleOptions{Backend: b}), kimiK3Drafts(t)["prefix"].Eagle)
}

func TestADraftOfMixedTapsConforms(t *testing.T) {
	m, b := openTarget(t, fixture.Path("kimi-k3"))
	d := openBlock(t, blockForKimiK3(t, "trained-dspark", nil), m, BlockOptions{Backend: b})
	require.NoError(t, errors.Join(m.LimitCache(0, 1024), d.LimitCache(0, 1024)))
	require.NoError(t, spectest.CheckDraft(t.Context(), d, m))
}
