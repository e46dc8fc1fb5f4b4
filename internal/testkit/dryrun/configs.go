package dryrun

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

const (
	configFile         = "config.json"
	modelOptConfigFile = "hf_quant_config.json"
	draftFixture       = "kimi-eagle31"
)

type object = map[string]any

// configs holds the JSON files of a model by name, and its draft's config.json.
type configs struct {
	model map[string]object
	draft object
}

// publishedFiles names, under EAGLET_TEST_DATA, the real files nearest to a row's.
type publishedFiles struct {
	// The keys of overlay, if set, replace those of config.
	config, overlay, modelOpt string
}

func publishedConfigs(t testing.TB, data string, files publishedFiles) configs {
	read := func(name string) object { return fixture.JSON[object](t, filepath.Join(data, name)) }
	c := configs{
		model: map[string]object{configFile: read(files.config)},
		draft: read("configs/lightseekorg--kimi-k2.5-eagle3-mla.training.json"),
	}
	c.draft["fc_norm"], c.draft["norm_output"] = true, true // all that EAGLE-3.1 adds
	if files.overlay != "" {
		maps.Copy(c.model[configFile], read(files.overlay))
	}
	if files.modelOpt != "" {
		c.model[modelOptConfigFile] = read(files.modelOpt)
	}
	return c
}

// resizedConfigs gives the fixtures' configs other sizes. Their skip lists go stale,
// which is harmless, as the tensors decide what is quantized.
func resizedConfigs(t testing.TB, r row, s sizes) configs {
	read := func(name ...string) object { return fixture.JSON[object](t, fixture.Path(name...)) }
	model := read(r.fixture, configFile)
	v := s.vision
	overlay(t, model["text_config"], s, object{"rms_norm_eps": normEpsilon, "num_key_value_heads": s.Heads, "routed_scaling_factor": s.routedScaling})
	overlay(t, model["vision_config"], v, object{"init_pos_emb_height": v.Grid, "mm_hidden_size": v.Hidden, "text_hidden_size": s.Hidden})

	c := configs{map[string]object{configFile: model}, s.headConfig(t)}
	if r.published.modelOpt != "" {
		c.model[modelOptConfigFile] = read(r.fixture, modelOptConfigFile)
	}
	return c
}

func (s sizes) headConfig(t testing.TB) object {
	config := fixture.JSON[object](t, fixture.Path(draftFixture, configFile))
	overlay(t, config, s.layerSizes, object{
		"rms_norm_eps": normEpsilon, "num_key_value_heads": s.Heads, "intermediate_size": s.draftWidth, "draft_vocab_size": s.Vocabulary,
	})
	return config
}

// overlay sets in config, an object, the keys that each of values has in JSON.
func overlay(t testing.TB, config any, values ...any) {
	keys := config.(object)
	for _, value := range values {
		text, err := json.Marshal(value)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &keys))
	}
}

func writeJSON(t testing.TB, path string, value object) {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o644))
}
