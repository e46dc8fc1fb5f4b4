package dryrun

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/safetensors"
)

const k3Fixture = "kimi-k3"

var kimiK3 = family{root: "language_model.", mixtureName: "block_sparse_moe.", expertNames: kimiLinear.expertNames, biasType: safetensors.F32, routedScaling: 1}

// k3Sizes describes a Kimi K3, whose last layer has MLA, and its EAGLE head.
type k3Sizes struct {
	linearSizes
	blockLayers, latentWidth int
	gateCap, upCap           float64
	draft                    sizes
}

const sharedExperts = 2

var fullK3 = k3Sizes{
	linearSizes: linearSizes{
		sizes: sizes{
			layerSizes: layerSizes{
				Vocabulary: 163840, Hidden: 7168, Positions: 1 << 20, Heads: 96, QueryRank: 1536, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128,
			},
			Layers: 93, DenseWidth: 33792, ExpertWidth: 3072, Experts: 896, Chosen: 16, family: kimiK3,
			vision: visionSizes{Layers: 27, Hidden: 1024, Width: 4096, Patch: 14, Grid: 64}, taps: []int{2, 46, 90},
		},
		deltaHeads: 96, deltaDim: 128, latentLayers: []int{4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 68, 72, 76, 80, 84, 88, 92, 93},
	},
	blockLayers: 12, latentWidth: 3584, gateCap: 4, upCap: 25, draft: fullSize,
}

// tinyK3 is the fixture's size, but for the vision tower.
var tinyK3 = k3Sizes{
	linearSizes: linearSizes{
		sizes: sizes{
			layerSizes: layerSizes{Vocabulary: 320, Hidden: 64, Positions: 512, Heads: 4, QueryRank: 32, LatentRank: 32, PlainDim: 12, RotaryDim: 4, ValueDim: 16},
			Layers:     5, DenseWidth: 96, ExpertWidth: 64, Experts: 5, Chosen: 3, family: kimiK3, vision: tinySize.vision, taps: tinySize.taps,
		},
		deltaHeads: 4, deltaDim: 16, latentLayers: []int{3, 5},
	},
	blockLayers: 2, latentWidth: 32, gateCap: 4, upCap: 25, draft: tinySize,
}

// config gives the fixture's config these sizes.
func (s k3Sizes) config(t testing.TB) object {
	config := fixture.JSON[object](t, fixture.Path(k3Fixture, configFile))
	text := config["text_config"].(object)
	s.resize(t, text)
	delete(text, "model_max_length")
	overlay(t, text, s.layerSizes, object{
		"attn_res_block_size": s.blockLayers, "routed_expert_hidden_size": s.latentWidth,
		"activation_situ_beta": s.gateCap, "activation_situ_linear_beta": s.upCap,
	})
	return config
}

// write returns the folders of the model and the head, which are removed when the test ends.
func (s k3Sizes) write(t testing.TB, config object) (model, head string) {
	l := layout{s.sizes, storage{attention: asBF16, mlp: asBF16, experts: asCompressedMXFP4}, k3Circuit(s)}
	var shards [][]tensor
	for i := range s.Layers {
		shards = append(shards, slices.Concat(s.attentionHalf(l, i), s.mlpHalf(l, i)))
	}
	tables := slices.Concat(l.tables(s.embedding(), s.root+"model.norm", s.head()), l.residualMixture(s.outputMixture()))
	model = t.TempDir()
	writeShards(t, model, "model-%05d-of-%06d.safetensors", append(shards, tables, s.projector(l), s.visionTower(l)))
	writeJSON(t, filepath.Join(model, configFile), config)

	s.draft.taps, s.draft.Positions = s.taps, s.Positions
	return model, s.draft.writeHead(t, s.draft.headConfig(t), true)
}

func (s k3Sizes) outputMixture() string { return s.root + "model.output_attn" }

func (l layout) residualMixture(prefix string) []tensor {
	return append(norm(prefix+"_res_norm", l.Hidden), l.matrix(asBF16, prefix+"_res_proj", 1, l.Hidden)...)
}

// attentionHalf has both of a layer's norms. All that KDA has besides is holes.
func (s k3Sizes) attentionHalf(l layout, layer int) []tensor {
	prefix := s.layerPrefix(layer)
	attention, width := prefix+"self_attn.", s.deltaWidth()
	matrix := func(name string, rows, cols int) []tensor { return l.matrix(l.attention, attention+name, rows, cols) }
	floats := func(name string, shape ...int) []tensor {
		return []tensor{{name: attention + name, dtype: safetensors.F32, shape: shape}}
	}
	tensors := l.residualMixture(prefix + "self_attention")
	if s.isLatent(layer) {
		return slices.Concat(tensors, l.layer(prefix, s.Hidden), matrix("g_proj", s.Heads*s.ValueDim, s.Hidden))
	}
	for _, input := range convolved {
		tensors = slices.Concat(tensors, matrix(input+"_proj", width, s.Hidden), floats(input+"_conv1d.weight", width, 1, taps))
	}
	return slices.Concat(tensors,
		norm(prefix+"input_layernorm", s.Hidden), norm(prefix+"post_attention_layernorm", s.Hidden),
		matrix("f_a_proj", s.deltaDim, s.Hidden), matrix("f_b_proj", width, s.deltaDim), matrix("b_proj", s.deltaHeads, s.Hidden),
		floats("A_log", s.deltaDim), floats("dt_bias", width), floats("o_norm.weight", s.deltaDim),
		matrix("g_proj", width, s.Hidden), matrix("o_proj", s.Hidden, width),
	)
}

func (s k3Sizes) mlpHalf(l layout, layer int) []tensor {
	tensors := l.residualMixture(s.layerPrefix(layer) + "mlp")
	if layer == 0 {
		return append(tensors, l.feedForwardOf(layer)...)
	}
	prefix := s.layerPrefix(layer) + s.mixtureName
	tensors = slices.Concat(tensors, l.routerOf(layer),
		l.feedForward(l.mlp, prefix+"shared_experts.", usualNames, sharedExperts*s.ExpertWidth, false),
		l.matrix(asBF16, prefix+"routed_expert_down_proj", s.latentWidth, s.Hidden), norm(prefix+"routed_expert_norm", s.latentWidth),
		l.matrix(asBF16, prefix+"routed_expert_up_proj", s.Hidden, s.latentWidth),
	)
	l.Hidden = s.latentWidth
	for expert := range s.Experts { // the scales of all the chosen ones would fill 1.5 GB
		name := s.expertPrefix(layer, expert)
		tensors = append(tensors, l.feedForward(l.experts, name, s.expertNames, s.ExpertWidth, name != s.lastExpert())...)
	}
	return tensors
}

func (s k3Sizes) projector(l layout) []tensor {
	merged := 4 * s.vision.Hidden
	return slices.Concat(l.matrix(asBF16, "mm_projector.proj.0", merged, merged), l.matrix(asBF16, "mm_projector.proj.2", s.Hidden, merged),
		norm("mm_projector.post_norm", s.Hidden))
}

func (s k3Sizes) visionTower(l layout) []tensor {
	v := s.vision
	tensors, attended := append(norm("vision_tower.encoder.final_layernorm", v.Hidden),
		tensor{name: "vision_tower.patch_embed.proj.weight", dtype: safetensors.BF16, shape: []int{v.Hidden, 3, v.Patch, v.Patch}},
		tensor{name: "vision_tower.patch_embed.pos_emb.weight", dtype: safetensors.BF16, shape: []int{v.Grid, v.Grid, v.Hidden}},
	), v.Hidden*3/2
	for i := range v.Layers {
		prefix := fmt.Sprint("vision_tower.encoder.blocks.", i, ".")
		tensors = slices.Concat(tensors,
			norm(prefix+"norm0", v.Hidden), l.matrix(asBF16, prefix+"wqkv", 3*attended, v.Hidden), l.matrix(asBF16, prefix+"wo", v.Hidden, attended),
			norm(prefix+"norm1", v.Hidden), l.matrix(asBF16, prefix+"mlp.fc0", v.Width, v.Hidden), l.matrix(asBF16, prefix+"mlp.fc1", v.Hidden, v.Width),
		)
	}
	return tensors
}

// k3Circuit is [targetCircuit] with a gate on the last head, and with the last expert in its latent space. The shared
// experts before the first and the last tap put each token and a vote in their blocks' sums.
// The last three mixtures favour some states.
func k3Circuit(s k3Sizes) circuit {
	c, last := targetCircuit(s.sizes), s.layerPrefix(s.Layers-1)
	for i := range steps {
		in, out, latent, unit := s.inColumn(i), s.outColumn(i), slot(i, s.latentWidth), slot(i, sharedExperts*s.ExpertWidth)
		c.add(s.lastAttention()+"g_proj", wire{s.Heads*s.ValueDim + slot(i, s.ValueDim) - s.ValueDim, in, float64(2*i - 3), 1})
		c[s.lastAttention()+"o_proj"][i].scale = 1
		c.add(last+s.mixtureName+"routed_expert_down_proj", wire{latent, in, 1, 1})
		c[s.lastExpert()+s.expertNames.gate][i].col, c[s.lastExpert()+s.expertNames.up][i].col = latent, latent
		// A small sum keeps its norm from hiding its size.
		c[s.lastExpert()+s.expertNames.down][i].row, c[s.lastExpert()+s.expertNames.down][i].scale = latent, math.Ldexp(1, math.Ilogb(float64(s.latentWidth))/2-8)
		c.add(last+s.mixtureName+"routed_expert_up_proj", wire{out, latent, 4, 1})

		for n, tap := range []int{s.taps[0], s.taps[len(s.taps)-1]} {
			shared := s.layerPrefix(tap-1) + s.mixtureName + "shared_experts."
			c.add(shared+usualNames.gate, wire{unit, in, 3, 1})
			c.add(shared+usualNames.up, wire{unit, in, 6, 4})
			c.add(shared+usualNames.down, wire{in, unit, 1, 0.0625})
			c.add(shared+usualNames.down, wire{out, unit, float64(3 - 4*n), 0.0625})
		}
		c.add(last+"self_attention_res_proj", wire{0, in, 6, 1})
		c.add(last+"mlp_res_proj", wire{0, in, 2, 1})
		c.add(s.outputMixture()+"_res_proj", wire{0, out, 1, 1})
	}
	return c
}
