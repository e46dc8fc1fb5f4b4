package quant_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

func TestSchemesAreTheSameHoweverTheyAreSaved(t *testing.T) {
	read := func(name, file string) string {
		text, err := os.ReadFile(fixture.Path("quant", name, file))
		require.NoError(t, err)
		return string(text)
	}
	configs := map[string]string{
		"gptq":           `{"bits": 4, "group_size": 32, "dynamic": {"layer": {"group_size": 64}}}`, // a quantize_config.json
		"modelopt-nvfp4": read("modelopt-nvfp4", "hf_quant_config.json"),
	}
	for _, name := range []string{"awq", "ct-fp8-block", "ct-nvfp4", "deepseek-fp8", "quark-mxfp4"} {
		configs[name] = read(name, "config.json")
	}
	for name, config := range configs {
		c := readCase(t, name)
		meaning := func(t *testing.T, text string) []any {
			s, err := quant.ParseScheme([]byte(text))
			require.NoError(t, err)
			m, err := s.Matrix(c.stored, "layer", c.weight.Rows, c.weight.Cols)
			require.NoError(t, err)
			activations, err := s.Activations(c.stored, "layer")
			require.NoError(t, err)
			return []any{m, activations}
		}
		want := meaning(t, config)
		for form, saved := range fixture.ConfigForms(config) {
			t.Run(name+"/"+form, func(t *testing.T) { require.Equal(t, want, meaning(t, saved)) })
		}
	}
}
