package rope_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/rope"
)

func TestSettingsAreTheSameHoweverTheyAreSaved(t *testing.T) {
	const fields = `"rope_theta": 50000,
		"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128}`
	for _, config := range []string{
		`{` + fields + `}`,
		`{"rope_scaling": null, "text_config": {` + fields + `}}`,
		`{"transformer_layer_config": {` + fields + `}}`,
		`{"text_config": {"rope_theta": 9}, ` + fields + `}`,
	} {
		for form, saved := range fixture.ConfigForms(config) {
			got, err := rope.Parse([]byte(saved))
			require.NoError(t, err, "%s of %s", form, config)
			require.Equal(t, rope.Config{Kind: rope.YaRN, Theta: 50000, Factor: 4, OriginalContext: 128}, got, "%s of %s", form, config)
		}
	}
}
