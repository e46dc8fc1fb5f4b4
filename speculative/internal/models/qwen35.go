package models

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Qwen3.5 is Qwen3 with the gated delta rule in most layers. The others have a gate on their attention,
// and rotate only the start of each head. Its norms multiply by 1 + weight, and its vision tower is
// skipped. For text, the three axes of its multimodal rotary embedding hold the same position.

type qwen35Config struct {
	groupedConfig
	AttentionBias bool  `json:"attention_bias"`
	Interval      count `json:"full_attention_interval"`
	DeltaKeyHeads count `json:"linear_num_key_heads"`
	DeltaHeads    count `json:"linear_num_value_heads"`
	DeltaKeyDim   count `json:"linear_key_head_dim"`
	DeltaDim      count `json:"linear_value_head_dim"`
	DeltaTaps     count `json:"linear_conv_kernel_dim"`
	Predictors    count `json:"mtp_num_hidden_layers"`

	// transformers ignores these, which are for other forms of the model.
	Gated           bool   `json:"attn_output_gate"`
	DeltaGate       string `json:"output_gate_type"`
	PredictorTables bool   `json:"mtp_use_dedicated_embeddings"`

	rotated int
	// mixture is nil in a dense model.
	mixture func(m nn.Module) nn.FeedForward
}

func qwen35Defaults(keyHeads count) qwen35Config {
	c := qwen35Config{Interval: 4, DeltaKeyHeads: 16, DeltaHeads: 32, DeltaKeyDim: 128, DeltaDim: 128, DeltaTaps: 4, Gated: true, DeltaGate: "silu"}
	c.decoderConfig, c.KeyValueHeads, c.HeadDim = decoderDefaults(32768), keyHeads, 256
	return c
}

func readQwen35(file pyjson.Object) (Target, error) {
	c := qwen35Defaults(4)
	return &c, c.read(file, &c)
}

// read decodes a file, or its text_config, into config, which embeds c and holds its defaults.
func (c *qwen35Config) read(file pyjson.Object, config any) error {
	var top struct {
		Text pyjson.Object `json:"text_config"`
		Tied bool          `json:"tie_word_embeddings"`
	}
	if err := file.Decode(&top); err != nil {
		return err
	}
	if top.Text != nil {
		file = top.Text
	}
	if err := file.Decode(config); err != nil {
		return err
	}
	c.Tied = c.Tied || top.Tied
	if err := cmp.Or(c.check(linearAttention), c.checkHeads(), c.checkDelta(), c.refuseVariants()); err != nil {
		return err
	}
	var err error
	c.rotated, err = c.readPartialRope(file, c.HeadDim, 0.25)
	return err
}

func (c *qwen35Config) checkDelta() error {
	err := cmp.Or(positive("linear_num_key_heads", c.DeltaKeyHeads), positive("linear_num_value_heads", c.DeltaHeads),
		positive("linear_key_head_dim", c.DeltaKeyDim), positive("linear_value_head_dim", c.DeltaDim), positive("linear_conv_kernel_dim", c.DeltaTaps))
	switch {
	case err != nil:
		return err
	case c.DeltaHeads%c.DeltaKeyHeads != 0:
		return fmt.Errorf("linear_num_value_heads (%d) is not a multiple of linear_num_key_heads (%d)", c.DeltaHeads, c.DeltaKeyHeads)
	case c.LayerTypes == nil && c.Interval <= 0:
		return errors.New("layer_types is missing, and full_attention_interval is not positive")
	case c.LayerTypes == nil && c.Interval > c.Layers,
		c.LayerTypes != nil && !slices.ContainsFunc(c.LayerTypes[:min(max(int(c.Layers), 0), len(c.LayerTypes))], func(kind string) bool { return kind != linearAttention }):
		return fault.Unsupported("a model without full_attention in its layer_types")
	}
	return nil
}

func (c *qwen35Config) refuseVariants() error {
	switch {
	case !c.Gated:
		return fault.Unsupported("a false attn_output_gate")
	case c.DeltaGate != "silu" && c.DeltaGate != "swish":
		return fault.Unsupported("output_gate_type %q", c.DeltaGate)
	}
	return nil
}

func (c *qwen35Config) isLinear(layer int) bool {
	if c.LayerTypes == nil {
		return (layer+1)%int(c.Interval) != 0
	}
	return c.isKind(layer, linearAttention)
}

// Load implements [Target].
func (c *qwen35Config) Load(m nn.Module) Network {
	return qwen35Model{c.loadDecoder(m.WithZeroCenteredNorms(), func(m nn.Module, index int) Layer {
		if c.isLinear(index) {
			return c.loadLayer(m, c.loadDelta(m.Sub("linear_attn")), c.loadMLP(m.Sub("mlp")))
		}
		return c.loadFullLayer(m)
	})}
}

func (c *qwen35Config) loadDelta(m nn.Module) nn.Mixer {
	return m.DeltaAttention(nn.DeltaAttention{
		Fused: "in_proj_qkv", Strength: "in_proj_b", DecayUp: "in_proj_a", GateUp: "in_proj_z", Output: "out_proj",
		FusedTaps: "conv1d.weight", Rate: "A_log", Bias: "dt_bias", Norm: "norm.weight",
		Hidden: int(c.HiddenSize), Heads: int(c.DeltaHeads), HeadDim: int(c.DeltaDim), Taps: int(c.DeltaTaps),
		KeyHeads: int(c.DeltaKeyHeads), KeyDim: int(c.DeltaKeyDim), Epsilon: c.Epsilon, HeadDecay: true, SiLUGate: true,
	})
}

func (c *qwen35Config) loadFullLayer(m nn.Module) Layer {
	attention := c.attention(c.AttentionBias)
	attention.QueryNorm, attention.KeyNorm, attention.Epsilon = "q_norm", "k_norm", c.Epsilon
	attention.Rotated, attention.Gated, attention.InMixture = c.rotated, true, c.mixture != nil
	return c.loadLayer(m, m.Sub("self_attn").Attention(attention), c.loadMLP(m.Sub("mlp")))
}

func (c *qwen35Config) loadMLP(m nn.Module) nn.FeedForward {
	if c.mixture != nil {
		return c.mixture(m)
	}
	return m.MLP(c.mlp(c.IntermediateSize, false))
}

// MTP implements [Predictor].
func (c *qwen35Config) MTP() *MTP {
	mtp := &MTP{
		decoder: &c.decoderConfig, declared: c.Predictors, key: "mtp_num_hidden_layers", module: "mtp", list: "layers",
		embeddingNorm: "pre_fc_norm_embedding", stateNorm: "pre_fc_norm_hidden", projection: "fc", outputNorm: "norm",
		zeroCenteredNorms: true, loadLayer: c.loadFullLayer,
	}
	if c.PredictorTables {
		mtp.refusal = fault.Unsupported("a true mtp_use_dedicated_embeddings")
	}
	return mtp
}

type qwen35Model struct{ *llamaModel }

// qwen35Extras are the MTP layers and the vision tower, wherever a trainer has put them.
var qwen35Extras = regexp.MustCompile(`^(model\.|language_model\.)*(mtp|visual)\.`)

func (qwen35Model) Skips(tensor string) bool { return qwen35Extras.MatchString(tensor) }
