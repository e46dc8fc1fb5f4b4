package rope_test

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/rope"
)

type oracle struct {
	Name             string
	Config           json.RawMessage
	Dim              int
	Frequencies      []float32
	AttentionFactor  float64 `json:"attention_factor"`
	SoftmaxScale     float64 `json:"softmax_scale"`
	Positions        []int
	Input            []float32
	Halves, Adjacent [][]float32
}

// frequencyError allows two roundings to float32 on each side.
const frequencyError = 4.0 / (1 << 24)

func TestMatchesTransformers(t *testing.T) {
	b := fixture.CPU(t, cpu.Options{Threads: 1})
	for _, want := range fixture.JSON[[]oracle](t, fixture.Path("rope.json")) {
		t.Run(want.Name, func(t *testing.T) {
			config, err := rope.Parse(want.Config)
			require.NoError(t, err)
			if want.SoftmaxScale != 0 {
				require.InEpsilon(t, want.SoftmaxScale, config.SoftmaxFactor()/math.Sqrt(192), 1e-12)
			}
			for pairing, rows := range map[rope.Pairing][][]float32{rope.Halves: want.Halves, rope.Adjacent: want.Adjacent} {
				table, err := config.Table(want.Dim, pairing)
				require.NoError(t, err)
				require.InEpsilonSlice(t, want.Frequencies, table.Frequencies, frequencyError)
				require.InEpsilon(t, want.AttentionFactor, table.Scale, 1e-7)

				table.Frequencies = want.Frequencies // so that far positions test the rotation alone
				for i, position := range want.Positions {
					require.InDeltaSlice(t, rows[i], rotate(t, b, table, want.Input, position), 2e-6, "position %d", position)
				}
			}
		})
	}
}

func rotate(t *testing.T, b backend.Backend, table backend.RotaryTable, input []float32, position int) []float32 {
	rotary, err := b.NewRotary(table)
	require.NoError(t, err)
	x, output := b.Alloc(1, len(input)), slices.Clone(input)
	b.Write(x, input)
	b.Rotate(x, rotary, b.Plan(backend.Batch{{Pages: make([]int, position/backend.PageSize+1), Committed: position, Parents: []int{-1}, New: 1}}))
	require.NoError(t, b.Read(t.Context(), x, output))
	return output
}

func TestScalingReplacesParametersWhole(t *testing.T) {
	config, err := rope.Parse([]byte(`{"max_position_embeddings": 32768, "rope_theta": 500,
		"rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
		"rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": null, "attn_factor": 0.8}}`))
	require.NoError(t, err)
	require.Equal(t, rope.Config{Kind: rope.YaRN, Theta: 500, Factor: 4, OriginalContext: 32768}, config)
}

func TestRefusesWhatWouldChangeTheAngles(t *testing.T) {
	for config, cause := range map[string]string{
		`{"rope_scaling": {"type": "longrope", "long_factor": [1]}}`:                                  `"longrope"`,
		`{"rope_parameters": {"full_attention": {"rope_theta": 500}}}`:                                "layer_types",
		`{"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 0}}`:                      "attention_factor",
		`{"rope_scaling": {"type": "linear"}}`:                                                        "factor",
		`{"rope_scaling": {"type": "yarn", "factor": 2}}`:                                             "original_max_position_embeddings",
		`{"rope_scaling": {"type": "llama3", "factor": 2}, "max_position_embeddings": 8}`:             "low_freq_factor",
		`{"rope_scaling": {"type": "yarn", "factor": 2, "mscale": -1}, "max_position_embeddings": 8}`: "mscale",
		`{"rope_scaling": 2}`: "rope_scaling",
		`{"rope_parameters": {"partial_rotary_factor": 0.5}}`: "partial_rotary_factor",
		`{"partial_rotary_factor": 0.5}`:                      "partial_rotary_factor",
		`{"rope_theta": -1}`:                                  "rope_theta",
		`{"rope_theta": "big"}`:                               "rope_theta",
	} {
		_, err := rope.Parse([]byte(config))
		require.ErrorContains(t, err, cause, config)
	}
	_, err := rope.Config{Kind: "dynamic"}.Table(8, rope.Halves)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = rope.Config{}.Table(7, rope.Halves)
	require.ErrorContains(t, err, "even")
}
