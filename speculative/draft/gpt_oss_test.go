package draft

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// A gptOSSHead is one tiny head in the layout of a published one.
type gptOSSHead struct {
	name, oracle string
	// Without eagleConfig, the layout is that of speculators.
	eagleConfig map[string]any
	lacks       []string
}

var gptOSSHeads = []gptOSSHead{
	{"Red Hat", "last-layer", nil, nil},
	{"NVIDIA v3", "last-layer", map[string]any{"eagle_aux_hidden_state_layer_ids": []int{2, 3, 4}, "norm_before_fc": true, "use_aux_hidden_state": true}, nil},
	{"NVIDIA long-context and SpecForge", "outputs", map[string]any{"eagle_aux_hidden_state_layer_ids": []int{1, 2, 3}}, []string{"input_norm."}},
	{"NVIDIA short-context", "normed", map[string]any{"use_aux_hidden_state": false}, []string{"input_norm.", "fc."}},
	{"an unused fc", "normed", map[string]any{"use_aux_hidden_state": false}, []string{"input_norm."}},
}

func (h gptOSSHead) write(t *testing.T) (dir string, want eagleOracle) {
	dir = fixture.Copy(t, "eagle3-norm-before-fc")
	edit := map[string]any{"eagle_aux_hidden_state_layer_ids": []int{2, 3, 4}}
	if config := filepath.Join(dir, "config.json"); h.eagleConfig != nil {
		edit = fixture.JSON[map[string]any](t, config)["transformer_layer_config"].(map[string]any)
		maps.Copy(edit, map[string]any{"architectures": []string{"LlamaForCausalLMEagle3"}, "draft_vocab_size": 96, "eagle_config": h.eagleConfig})
		require.NoError(t, os.WriteFile(config, []byte("{}"), 0o600))
	}
	fixture.EditJSON(t, dir, "config.json", edit)
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for _, module := range h.lacks {
			delete(ts, module+"weight")
		}
	})
	return dir, fixture.JSON[map[string]eagleOracle](t, filepath.Join(dir, "expected-gpt-oss.json"))[h.oracle]
}

func TestEagleDraftsForGPTOSSInEachLayout(t *testing.T) {
	m, b := openTarget(t, fixture.Path("gpt-oss"))
	for _, h := range gptOSSHeads {
		t.Run(h.name, func(t *testing.T) {
			dir, want := h.write(t)
			e := openHead(t, dir, m, EagleOptions{Backend: b})
			requireOracleAndSameBits(t, m, e, want)
		})
	}
}

func TestAHeadWithoutFC(t *testing.T) {
	dir, want := gptOSSHeads[3].write(t)
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}})
	sharded, err := target.Open(t.Context(), fixture.Path("gpt-oss"), target.Options{Backend: b, CacheType: quant.F32})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sharded.Close()) })
	requireHeadOracle(t, sharded, openHead(t, dir, sharded, EagleOptions{Backend: b}), want)

	m, b := openTarget(t, fixture.Path("gpt-oss"))
	e := openHead(t, dir, m, EagleOptions{Backend: b})
	require.Contains(t, e.String(), "after the final norm")
	require.NoError(t, spectest.CheckDraft(t.Context(), e, m))
	_, err = OpenEagle(t.Context(), dir, m, EagleOptions{Backend: b, Taps: []int{1, 2}})
	require.ErrorContains(t, err, "takes 64 values as they are, but its taps have 128")
}
