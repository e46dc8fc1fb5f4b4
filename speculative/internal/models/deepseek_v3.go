package models

import (
	"cmp"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// DeepSeek-V3, and so Kimi K2, is Llama with latent attention, and with a mixture of experts after its first layers.

var deepSeekTypes = names{"deepseek_v3", "kimi_k2"}

// latentEpsilon is what the makers' code has in the latent norms, whatever rms_norm_eps says.
const latentEpsilon = 1e-6

// latentConfig is the attention's part of the config.
type latentConfig struct {
	decoderConfig
	QueryRank  count `json:"q_lora_rank"`
	LatentRank count `json:"kv_lora_rank"`
	PlainDim   count `json:"qk_nope_head_dim"`
	RotaryDim  count `json:"qk_rope_head_dim"`
	ValueDim   count `json:"v_head_dim"`
}

// read decodes a file into config, which embeds c and holds its defaults.
func (c *latentConfig) read(file pyjson.Object, config any) error {
	if err := file.Decode(config); err != nil {
		return err
	}
	if interleaved := file["rope_interleave"]; interleaved != nil && string(interleaved) != "true" { // Python takes null as false
		return fault.Unsupported("a rope_interleave of %.40s", interleaved)
	}
	return cmp.Or(c.check(slidingAttention), c.readRope(file), c.checkLatent())
}

func (c *latentConfig) checkLatent() error {
	return cmp.Or(positive("kv_lora_rank", c.LatentRank), positive("qk_nope_head_dim", c.PlainDim),
		positive("qk_rope_head_dim", c.RotaryDim), positive("v_head_dim", c.ValueDim))
}

func (c *latentConfig) attention() nn.LatentAttention {
	return nn.LatentAttention{
		Config: mla.Config{
			Heads: int(c.Heads), LatentRank: int(c.LatentRank), PlainDim: int(c.PlainDim), RotaryDim: int(c.RotaryDim),
			ValueDim: int(c.ValueDim), Epsilon: latentEpsilon, Rope: c.rope,
		},
		Inputs: int(c.HiddenSize), Hidden: int(c.HiddenSize), QueryRank: int(c.QueryRank),
		QueryDown: "q_a_proj", QueryNorm: "q_a_layernorm", Query: c.queryName(),
		LatentDown: "kv_a_proj_with_mqa", LatentNorm: "kv_a_layernorm", LatentUp: "kv_b_proj", Output: "o_proj",
	}
}

func (c *latentConfig) queryName() string {
	if c.QueryRank == 0 {
		return "q_proj"
	}
	return "q_b_proj"
}

// ExpandFrom implements [Expander].
func (c *latentConfig) ExpandFrom() int { return c.attention().ExpandFrom() }

// deepSeekConfig ignores scoring_func and topk_method, as transformers does. A model that was
// trained with another method has no correction bias, and is refused for that.
type deepSeekConfig struct {
	latentConfig
	Experts      count         `json:"n_routed_experts"`
	LocalExperts count         `json:"num_local_experts"` // transformers 5 saves this
	Shared       count         `json:"n_shared_experts"`
	Width        count         `json:"moe_intermediate_size"`
	Chosen       count         `json:"num_experts_per_tok"`
	Groups       count         `json:"n_group"`
	ChosenGroups count         `json:"topk_group"`
	Normalize    pyjson.Switch `json:"norm_topk_prob"`
	Scale        float32       `json:"routed_scaling_factor"`
	FirstSparse  count         `json:"first_k_dense_replace"`
	Frequency    count         `json:"moe_layer_freq"`
	Predictors   count         `json:"num_nextn_predict_layers"`
	MTPLayers    count         `json:"num_mtp_layers"` // transformers 5's name for the same
}

func readDeepSeek(file pyjson.Object) (Target, error) {
	c := &deepSeekConfig{Shared: 1, Chosen: 8, Groups: 8, ChosenGroups: 4, Normalize: true, Scale: 2.5, FirstSparse: 3}
	c.decoderConfig = decoderDefaults(4096)
	err := cmp.Or(c.read(file, c), c.refuseWindow(file))
	c.Experts, c.Predictors = cmp.Or(c.LocalExperts, c.Experts), max(c.Predictors, c.MTPLayers)
	return c, cmp.Or(err, positive("n_routed_experts", c.Experts), positive("moe_intermediate_size", c.Width), c.mixture().Check(int(c.Experts)))
}

// Load implements [Target].
func (c *deepSeekConfig) Load(m nn.Module) Network {
	model := c.loadDecoder(m, c.loadDeepSeekLayer)
	model.predictors = int(c.Predictors)
	return model
}

func (c *deepSeekConfig) loadDeepSeekLayer(m nn.Module, index int) Layer {
	attention := m.Sub("self_attn").LatentAttention(c.attention())
	if index < int(c.FirstSparse) || staysDense(m, index, c.Frequency) {
		return c.loadLayer(m, attention, m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false)))
	}
	return c.loadLayer(m, attention, m.Sub("mlp").Mixture(c.mixture()))
}

// MTP implements [Predictor]. The MTP layers are numbered after the model's last layer.
func (c *deepSeekConfig) MTP() *MTP {
	return &MTP{
		decoder: &c.decoderConfig, declared: c.Predictors, key: "num_nextn_predict_layers", module: fmt.Sprint("model.layers.", c.Layers),
		embeddingNorm: "enorm", stateNorm: "hnorm", projection: "eh_proj", outputNorm: "shared_head.norm",
		repeats:   names{"embed_tokens", "shared_head.head"},
		loadLayer: func(m nn.Module) Layer { return c.loadDeepSeekLayer(m, int(c.Layers)) },
	}
}

// staysDense reports whether a layer between multiples of moe_layer_freq has a dense MLP. The makers' code keeps
// such layers dense and transformers does not, so the checkpoint's tensors decide.
func staysDense(layer nn.Module, index int, frequency count) bool {
	return frequency > 0 && index%int(frequency) != 0 && layer.Has("mlp.up_proj")
}

func (c *deepSeekConfig) mixture() nn.Mixture {
	return nn.Mixture{
		Routing: backend.Routing{Chosen: int(c.Chosen), Groups: int(c.Groups), ChosenGroups: int(c.ChosenGroups), Normalize: bool(c.Normalize), Scale: c.Scale},
		Router:  "gate", RouterBias: "gate.e_score_correction_bias",
		Count: int(c.Experts), Experts: "experts", Expert: c.mlp(c.Width, false),
		Shared: "shared_experts", SharedExpert: c.mlp(c.Shared*c.Width, false),
	}
}
