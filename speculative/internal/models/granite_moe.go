package models

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// GraniteMoe is Llama with a mixture of experts in every layer, and with constant multipliers on
// the embedding, the attention scores, each layer's two outputs and the logits.

type graniteMoEConfig struct {
	groupedConfig
	AttentionBias       bool    `json:"attention_bias"`
	Experts             count   `json:"num_local_experts"`
	Chosen              count   `json:"num_experts_per_tok"`
	EmbeddingMultiplier float32 `json:"embedding_multiplier"`
	AttentionMultiplier float32 `json:"attention_multiplier"`
	ResidualMultiplier  float32 `json:"residual_multiplier"`
	LogitsScaling       float32 `json:"logits_scaling"`
}

func readGraniteMoE(file pyjson.Object) (Target, error) {
	c := &graniteMoEConfig{Experts: 8, Chosen: 2, EmbeddingMultiplier: 1, AttentionMultiplier: 1, ResidualMultiplier: 1, LogitsScaling: 1}
	c.decoderConfig = decoderDefaults(2048)
	if err := cmp.Or(c.read(file, c), c.refuseWindow(file)); err != nil {
		return nil, err
	}
	if min(c.EmbeddingMultiplier, c.AttentionMultiplier, c.ResidualMultiplier, c.LogitsScaling) <= 0 {
		return nil, errors.New("embedding_multiplier, attention_multiplier, residual_multiplier and logits_scaling must be positive")
	}
	return c, c.routing().Check(int(c.Experts))
}

// routing takes the softmax of the chosen logits. That equals the softmax of all logits, normalized over the chosen
// ones.
func (c *graniteMoEConfig) routing() backend.Routing {
	return backend.Routing{Chosen: int(c.Chosen), Softmax: true, Normalize: true, Scale: c.ResidualMultiplier}
}

// Load implements [Target].
func (c *graniteMoEConfig) Load(m nn.Module) Network {
	attention := c.attention(c.AttentionBias)
	attention.Scale, attention.OutputScale, attention.InMixture = c.AttentionMultiplier, c.ResidualMultiplier, true
	return &graniteModel{
		embedding: m.Multiplier(c.EmbeddingMultiplier),
		logits:    m.Multiplier(1 / c.LogitsScaling),
		llamaModel: c.loadDecoder(m, func(m nn.Module, _ int) Layer {
			return c.loadLayer(m, m.Sub("self_attn").Attention(attention), c.loadMixture(m.Sub("block_sparse_moe")))
		}),
	}
}

// loadMixture reads the experts as they are published, as transformers 5 names them, or one by one, as quantize writes them.
func (c *graniteMoEConfig) loadMixture(m nn.Module) nn.FeedForward {
	mixture := nn.Mixture{Routing: c.routing(), Router: "router.layer", Count: int(c.Experts), Experts: "experts", Expert: c.mlp(c.IntermediateSize, false)}
	if m.Has("router") {
		mixture.Router = "router"
	}
	switch {
	case m.Has("experts.0.gate_proj"):
	case m.Model().Has(m.Name("experts.gate_up_proj")):
		mixture.GateUp, mixture.Down = "experts.gate_up_proj", "experts.down_proj"
	default:
		mixture.GateUp, mixture.Down = "input_linear.weight", "output_linear.weight"
	}
	return m.Mixture(mixture)
}

type graniteModel struct {
	*llamaModel
	embedding, logits nn.Multiplier
}

func (m *graniteModel) Embed(dst backend.Tensor, tokens nn.Tokens) {
	m.llamaModel.Embed(dst, tokens)
	m.embedding.Apply(dst)
}

func (m *graniteModel) Logits(dst, hidden backend.Tensor) {
	m.llamaModel.Logits(dst, hidden)
	m.logits.Apply(dst)
}
