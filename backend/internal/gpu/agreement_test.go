package gpu_test

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

func promptLogits(t *testing.T, model *target.Model, tokens []int, images ...speculative.Image) (rows [][]float32) {
	length := len(tokens)
	sequence, _, err := model.Open(t.Context(), speculative.SequenceOptions{Prompt: tokens, Images: images})
	require.NoError(t, err)
	defer func() { require.NoError(t, sequence.Close()) }()
	result := model.Forward(t.Context(), []speculative.Step{{Sequence: sequence, Tokens: tokens, Parents: speculative.Chain(speculative.Root, length), Outputs: length}})[0]
	require.NoError(t, result.Err)
	for i := range length {
		rows = append(rows, make([]float32, model.Info().Vocabulary))
		require.NoError(t, result.Logits.Read(t.Context(), i, rows[i]))
	}
	return rows
}

// relativeError compares root mean squares.
func relativeError(got, want []float32) float64 {
	var signal, noise float64
	for i, value := range want {
		signal, noise = signal+float64(value*value), noise+float64((got[i]-value)*(got[i]-value))
	}
	return math.Sqrt(noise / signal)
}

// roundingError is what may be expected of a model's logits. Up to eight roundings lie in
// series in a layer and one in the head, and their errors add as squares.
func roundingError(layers int, roundoff float64) float64 {
	return roundoff * math.Sqrt(float64(8*layers+1))
}

const (
	bf16Roundoff = 0x1p-8
	// The CPU rounds the inputs of integer weights to half a step of 127 in a group's
	// largest, which is up to three times its typical value.
	int8Roundoff = 3.0 / 254
)

type fullBackend interface {
	backend.Backend
	backend.VariantRecurrent
	op.Runner
}

// A routed records a backend's choices of experts or, with a leader, takes its choices
// where they differ. Near a tie, any rounding may pick another expert, and no tolerance would hold.
type routed struct {
	fullBackend
	t                *testing.T
	leader           *routed
	ids, weights     [][]float32
	tokens, differed int
}

// Ops leaves out the mixtures, which would hide their choices.
func (r *routed) Ops() []op.Op {
	return slices.DeleteFunc(r.fullBackend.Ops(), func(o op.Op) bool { return o == op.Mixture{} })
}

func (r *routed) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	r.fullBackend.Route(dst, logits, bias, routing)
	layer, n := len(r.ids), routing.Chosen
	ids, weights := make([]float32, logits.Rows*n), make([]float32, logits.Rows*n)
	// A rank calls this outside the test's goroutine.
	assert.NoError(r.t, cmp.Or(r.Read(r.t.Context(), dst.Experts, ids), r.Read(r.t.Context(), dst.Weights, weights)))
	r.ids, r.weights = append(r.ids, ids), append(r.weights, weights)
	for i := 0; r.leader != nil && i < logits.Rows; i++ {
		if r.tokens++; !slices.Equal(r.ids[layer][i*n:][:n], r.leader.ids[layer][i*n:][:n]) {
			r.differed++
			r.Write(dst.Experts.Slice(i, i+1), r.leader.ids[layer][i*n:][:n])
			r.Write(dst.Weights.Slice(i, i+1), r.leader.weights[layer][i*n:][:n])
		}
	}
}

func TestModelsAgreeWithTheCPU(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for _, m := range tinyModels {
			t.Run(m.String(), func(t *testing.T) {
				card := &routed{fullBackend: v.open(t, backend.GPUOptions{NoGraphs: true}).(fullBackend), t: t}
				m.requireAgrees(t, card, card)
			})
		}
	})
}

// requireAgrees compares a backend, whose first card is the leader, with the CPU.
func (m tinyModel) requireAgrees(t *testing.T, b backend.Backend, leader *routed) {
	host, model := &routed{fullBackend: fixture.CPU(t, cpu.Options{}), t: t, leader: leader}, m.open(t, b)
	tokens := prompt(model, 80)
	got, want := promptLogits(t, model, tokens), promptLogits(t, m.open(t, host), tokens)
	tolerance := roundingError(model.Info().Layers, bf16Roundoff)
	if m.Quantize == quant.Int8 || m.Quantize == quant.Int4 {
		tolerance = roundingError(model.Info().Layers, int8Roundoff)
	}
	require.LessOrEqual(t, host.differed, host.tokens/20)
	require.Less(t, relativeError(slices.Concat(got...), slices.Concat(want...)), tolerance)
	for i := range want {
		require.Less(t, relativeError(got[i], want[i]), 3*tolerance, "token %d", i)
	}
}

// Trained weights have outliers, which random ones lack, and which 16 bits must hold.
func TestSmolLM2AgreesWithTransformers(t *testing.T) {
	dir := fixture.Download(t, engine.Resolve, fixture.SmolLM2)
	want := fixture.JSON[struct {
		Cases []struct {
			Prompt   []int `json:"prompt_tokens"`
			Tokens   []int
			Logprobs []float64
		}
	}](t, fixture.Path("smollm2-135m.json")).Cases[0]
	eachVendor(t, func(t *testing.T, v vendor) {
		const tokens = 6
		model, err := target.Open(t.Context(), dir, target.Options{Backend: v.open(t, backend.GPUOptions{})})
		require.NoError(t, err)
		defer func() { require.NoError(t, model.Close()) }()
		got := fixture.Decode(t, model, speculative.Options{}, speculative.Request{Prompt: want.Prompt, MaxTokens: tokens})[0]
		require.Equal(t, want.Tokens[:tokens], got.Tokens)
		// Logits spread over a few units, so this is about their absolute error too.
		require.InDeltaSlice(t, want.Logprobs[:tokens], got.Logprobs, roundingError(model.Info().Layers, bf16Roundoff))
	})
}
