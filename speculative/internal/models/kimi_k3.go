package models

import (
	"cmp"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Kimi K3 is Kimi-Linear with attention residuals, routed experts in a narrower space, the SiTU activation,
// gates of full rank and a bound on the decay. Each has its own key. The vision tower is skipped.
//
// With attention residuals, a token has one state for its embedding and one for each block of layers. A layer
// adds to its own block's state, and reads a mixture of all the states so far.

type kimiK3Config struct {
	kimiLinearConfig
	BlockSize   *count  `json:"attn_res_block_size"`
	GateCap     float32 `json:"activation_situ_beta"`
	UpCap       float32 `json:"activation_situ_linear_beta"`
	LatentWidth *count  `json:"routed_expert_hidden_size"`
	LatentNorm  bool    `json:"latent_moe_use_norm"`
	GatedMLA    bool    `json:"mla_use_output_gate"`
}

// isKimiK3 reports whether a config that calls itself Kimi-Linear is K3's text part.
func isKimiK3(file pyjson.Object) bool {
	return string(file["hidden_act"]) == `"situ"` || file.Has("attn_res_block_size") || file.Has("routed_expert_hidden_size") ||
		string(file["mla_use_output_gate"]) == "true"
}

func readKimiK3(file pyjson.Object) (Target, error) {
	text, err := textConfig(file, "kimi_linear")
	if err != nil {
		return nil, err
	}
	if text == nil {
		text = file
	}
	return readKimiK3Text(text)
}

func readKimiK3Text(file pyjson.Object) (Target, error) {
	c := &kimiK3Config{kimiLinearConfig: kimiLinearDefaults()}
	c.Shared, c.Chosen, c.Scale, c.FirstSparse, c.Activation = 0, 16, 1, 0, "situ"
	if err := c.decode(file, c); err != nil {
		return nil, err
	}
	if c.Activation == "situ" {
		c.Activation, c.activation = "silu", op.Activation{GateCap: cmp.Or(c.GateCap, 1), UpCap: c.UpCap}
	}
	switch bound := c.Published.GateBound; {
	case file.Has("dsa_config"):
		return nil, fault.Unsupported("dsa_config, the sparse attention of Kimi K3.1")
	case c.activation.Check() != nil:
		return nil, fmt.Errorf("activation_situ_beta is %v and activation_situ_linear_beta %v; both must be positive", c.GateCap, c.UpCap)
	case bound != nil && *bound >= 0:
		return nil, fmt.Errorf("gate_lower_bound is %v; it must be negative", *bound)
	case c.BlockSize != nil && (*c.BlockSize < 1 || c.statesAt(int(c.Layers)) > op.MaxResiduals):
		return nil, fmt.Errorf("attn_res_block_size is %d; it must make from 1 to %d blocks of the %d layers", *c.BlockSize, op.MaxResiduals-1, c.Layers)
	case c.LatentWidth != nil && *c.LatentWidth < 1:
		return nil, positive("routed_expert_hidden_size", *c.LatentWidth)
	}
	return c, c.checkLinear()
}

// statesAt returns how many states a token has as it enters a layer. The last is the running sum.
func (c *kimiK3Config) statesAt(layer int) int {
	return 1 + (layer+int(*c.BlockSize)-1)/int(*c.BlockSize)
}

// Shape implements [Target].
func (c *kimiK3Config) Shape() speculative.TargetInfo {
	shape := c.kimiLinearConfig.Shape()
	shape.MixedTaps = c.BlockSize != nil
	return shape
}

// Load implements [Target].
func (c *kimiK3Config) Load(m nn.Module) Network {
	k := &kimiK3Model{config: c, backend: m.Model().Backend}
	k.llamaModel = c.loadDecoder(m, func(m nn.Module, index int) Layer {
		layer := c.loadLayer(m, c.loadAttention(m.Sub("self_attn"), index), c.loadMLP(m, index, c.loadMixture))
		if c.BlockSize == nil {
			return layer
		}
		k.mixtures = append(k.mixtures, c.loadResiduals(m, "self_attention"))
		return &kimiK3Layer{layer, k, index, c.loadResiduals(m, "mlp")}
	})
	if k.predictors = int(c.Predictors); c.BlockSize == nil {
		return k.llamaModel
	}
	text := textPart(m)
	k.mixtures = append(k.mixtures, c.loadResiduals(text.Sub(decoderIn(text)), "output_attn"))
	return k
}

func (c *kimiK3Config) loadAttention(m nn.Module, index int) nn.Mixer {
	if !c.isKind(index, linearAttention) {
		latent := c.unrotatedAttention()
		if c.GatedMLA {
			latent.Gate = "g_proj"
		}
		return m.LatentAttention(latent)
	}
	delta := c.deltaAttention()
	if c.Published.FullRankGate {
		delta.GateDown, delta.GateUp = "", "g_proj"
	}
	if c.Published.GateBound != nil {
		delta.LogDecayFloor = *c.Published.GateBound
	}
	if shape := m.Model().Shape(m.Name(delta.Rate)); len(shape) == 1 { // the published ones are padded to a head's width
		delta.StoredRates = shape[0]
	}
	return m.DeltaAttention(delta)
}

func (c *kimiK3Config) loadMixture(m nn.Module, mixture nn.Mixture) nn.FeedForward {
	if c.LatentWidth == nil {
		return m.Mixture(mixture)
	}
	space := nn.LatentExperts{Down: "routed_expert_down_proj", Up: "routed_expert_up_proj", Hidden: int(c.HiddenSize), Epsilon: c.Epsilon}
	if mixture.Expert.Hidden = int(*c.LatentWidth); c.LatentNorm {
		space.Norm = "routed_expert_norm"
	}
	return m.LatentMixture(mixture, space)
}

func (c *kimiK3Config) loadResiduals(m nn.Module, name string) nn.ResidualMixture {
	return m.ResidualMixture(name+"_res_proj", name+"_res_norm", int(c.HiddenSize), c.Epsilon)
}

type kimiK3Model struct {
	*llamaModel
	config  *kimiK3Config
	backend backend.Backend
	// mixtures give each layer's attention its input, and then the final norm.
	mixtures []nn.ResidualMixture
}

// states returns those that a stream holds as it enters a layer, and the running sum among them.
func (k *kimiK3Model) states(stream backend.Tensor, layer int) (all, sum backend.Tensor) {
	hidden := int(k.config.HiddenSize)
	all = stream.Columns(0, k.config.statesAt(layer)*hidden)
	return all, all.Columns(all.Cols-hidden, all.Cols)
}

func (k *kimiK3Model) States() int { return k.config.statesAt(len(k.layers)) }

func (k *kimiK3Model) Tap(dst, stream backend.Tensor, layer int, mixed bool) {
	if all, sum := k.states(stream, layer); mixed {
		k.mixtures[layer].Apply(dst, all)
	} else {
		k.backend.Copy(dst, sum)
	}
}

type kimiK3Layer struct {
	*llamaLayer
	model      *kimiK3Model
	index      int
	mlpMixture nn.ResidualMixture
}

func (l *kimiK3Layer) Attend(p *nn.Pass, stream backend.Tensor) {
	before, _ := l.model.states(stream, l.index)
	after, sum := l.model.states(stream, l.index+1)
	l.model.mixtures[l.index].WithNormed(l.inputNorm, before, func(x backend.Tensor) {
		if after.Cols > before.Cols { // a block starts, as a sum of no terms
			l.model.backend.Sum(sum, x.Slice(0, 0), false)
		}
		l.attention.Forward(p, sum, x)
	})
}

func (l *kimiK3Layer) FeedForward(stream backend.Tensor) {
	all, sum := l.model.states(stream, l.index+1)
	l.mlpMixture.WithNormed(l.postAttentionNorm, all, func(x backend.Tensor) { l.mlp.Forward(sum, x) })
}
