package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// gpt-oss is Llama with a sink in each attention head, a window in every other layer, and a mixture
// of experts in all. Its router and its experts have biases, and the experts clamp their activations.

type gptOSSConfig struct {
	groupedConfig
	AttentionBias bool    `json:"attention_bias"`
	SlidingWindow count   `json:"sliding_window"`
	LocalExperts  count   `json:"num_local_experts"`
	Experts       count   `json:"num_experts"`
	Chosen        count   `json:"num_experts_per_tok"`
	Alpha         float32 `json:"swiglu_alpha"`
	Limit         float32 `json:"swiglu_limit"`
}

// gptOSSDefaults apply only to keys that are absent. Those in gptOSSRope also apply to keys that are null.
var gptOSSDefaults = pyjson.Object{"sliding_window": json.RawMessage("128"), "head_dim": json.RawMessage("64"), "num_key_value_heads": json.RawMessage("8")}

var gptOSSRope = pyjson.Object{
	"rope_theta":      json.RawMessage("150000"),
	"rope_parameters": json.RawMessage(`{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false}`),
}

func readGPTOSS(file pyjson.Object) (Target, error) {
	c := &gptOSSConfig{AttentionBias: true, LocalExperts: 128, Chosen: 4, Alpha: 1.702, Limit: 7}
	c.decoderConfig = decoderDefaults(131072)
	c.Epsilon = 1e-5
	keys := gptOSSDefaults.Without()
	maps.Copy(keys, file.Without("hidden_act")) // the experts have an activation of their own
	if err := c.read(keys.Over(gptOSSRope), c); err != nil {
		return nil, err
	}
	if c.Experts = cmp.Or(c.Experts, c.LocalExperts); min(c.Alpha, c.Limit) <= 0 || c.mixture().Expert.Activation.Check() != nil {
		return nil, errors.New("swiglu_alpha and swiglu_limit must be positive, and at most 1e30")
	}
	return c, c.mixture().Check(int(c.Experts))
}

// Load implements [Target].
func (c *gptOSSConfig) Load(m nn.Module) Network {
	return c.loadDecoder(m, func(m nn.Module, index int) Layer {
		attention := c.attention(c.AttentionBias)
		attention.Sinks, attention.InMixture = "sinks", true
		if c.isKind(index, slidingAttention) || c.LayerTypes == nil && index%2 == 0 {
			attention.Window = c.window(c.SlidingWindow)
		}
		return c.loadLayer(m, m.Sub("self_attn").Attention(attention), m.Sub("mlp").Mixture(c.mixture()))
	})
}

// mixture routes by the softmax of the chosen logits, as Granite does.
func (c *gptOSSConfig) mixture() nn.Mixture {
	return nn.Mixture{
		Routing: backend.Routing{Chosen: int(c.Chosen), Softmax: true, Normalize: true, Scale: 1},
		Router:  "router", LogitBias: "router.bias", Count: int(c.Experts),
		Expert: nn.MLP{Hidden: int(c.HiddenSize), Width: int(c.IntermediateSize), Activation: op.Activation{Limit: c.Limit, Alpha: c.Alpha, UpOffset: 1}},
		GateUp: "experts.gate_up_proj", GateUpBias: "experts.gate_up_proj_bias", Interleaved: true,
		Down: "experts.down_proj", DownBias: "experts.down_proj_bias",
	}
}
