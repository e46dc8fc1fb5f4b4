package models

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Llama is the decoder that the other architectures build on. Each layer has grouped-query attention and an MLP.
// Both read a norm of the residual stream, and add their result to it.

// groupedConfig has the keys that all models with grouped-query attention share.
type groupedConfig struct {
	decoderConfig
	KeyValueHeads count `json:"num_key_value_heads"`
	HeadDim       count `json:"head_dim"`
}

// read decodes a file into config, which embeds c and holds its defaults.
func (c *groupedConfig) read(file pyjson.Object, config any) error {
	if err := file.Decode(config); err != nil {
		return err
	}
	c.KeyValueHeads = cmp.Or(c.KeyValueHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, c.HiddenSize/max(c.Heads, 1))
	return cmp.Or(c.check(slidingAttention), c.readRope(file), c.checkHeads())
}

func (c *groupedConfig) checkHeads() error {
	err := cmp.Or(positive("num_key_value_heads", c.KeyValueHeads), positive("head_dim", c.HeadDim))
	if err == nil && c.Heads%c.KeyValueHeads != 0 {
		err = fmt.Errorf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", c.Heads, c.KeyValueHeads)
	}
	return err
}

type llamaConfig struct {
	groupedConfig
	AttentionBias bool `json:"attention_bias"`
	MLPBias       bool `json:"mlp_bias"`
}

func readLlama(file pyjson.Object) (Target, error) {
	c := new(llamaConfig)
	c.decoderConfig = decoderDefaults(2048)
	return c, cmp.Or(c.read(file, c), c.refuseWindow(file))
}

// Load implements [Target].
func (c *llamaConfig) Load(m nn.Module) Network {
	return c.loadDecoder(m, func(m nn.Module, _ int) Layer {
		return c.loadLayer(m, m.Sub("self_attn").Attention(c.attention(c.AttentionBias)), m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, c.MLPBias)))
	})
}

func (c *groupedConfig) attention(bias bool) nn.Attention {
	return nn.Attention{
		Query:  nn.Linear{Name: "q_proj", Bias: bias},
		Key:    nn.Linear{Name: "k_proj", Bias: bias},
		Value:  nn.Linear{Name: "v_proj", Bias: bias},
		Output: nn.Linear{Name: "o_proj", Bias: bias},
		Inputs: int(c.HiddenSize), Hidden: int(c.HiddenSize),
		Heads: int(c.Heads), KeyHeads: int(c.KeyValueHeads), HeadDim: int(c.HeadDim), Rope: c.rope,
	}
}

func (c *decoderConfig) mlp(width count, bias bool) nn.MLP {
	return nn.MLP{
		Gate:   nn.Linear{Name: "gate_proj", Bias: bias},
		Up:     nn.Linear{Name: "up_proj", Bias: bias},
		Down:   nn.Linear{Name: "down_proj", Bias: bias},
		Hidden: int(c.HiddenSize), Width: int(width), Activation: c.activation,
	}
}

type llamaLayer struct {
	inputNorm, postAttentionNorm nn.Norm
	attention                    nn.Mixer
	mlp                          nn.FeedForward
}

func (c *decoderConfig) loadLayer(m nn.Module, attention nn.Mixer, mlp nn.FeedForward) *llamaLayer {
	return &llamaLayer{
		inputNorm:         m.Norm("input_layernorm", int(c.HiddenSize), c.Epsilon),
		attention:         attention,
		postAttentionNorm: m.Norm("post_attention_layernorm", int(c.HiddenSize), c.Epsilon),
		mlp:               mlp,
	}
}

func (l *llamaLayer) Attend(p *nn.Pass, residual backend.Tensor) {
	l.inputNorm.With(residual, func(x backend.Tensor) { l.attention.Forward(p, residual, x) })
}

func (l *llamaLayer) FeedForward(residual backend.Tensor) {
	l.postAttentionNorm.With(residual, func(x backend.Tensor) { l.mlp.Forward(residual, x) })
}

type llamaModel struct {
	tables *nn.Tables
	layers []Layer
	norm   nn.Norm
	// list is the prefix of the layers' tensor names. predictors is how many MTP layers follow the last layer in
	// that list.
	list       string
	predictors int
}

// languageModel is the module that holds the text part of a model with a vision tower.
const languageModel = "language_model"

func textPart(m nn.Module) nn.Module {
	if m.Has(languageModel + ".model.embed_tokens") {
		return m.Sub(languageModel)
	}
	return m
}

func (c *decoderConfig) vocabulary() nn.Vocabulary {
	return nn.Vocabulary{Embedding: "model.embed_tokens", Output: "lm_head", Tokens: int(c.Vocabulary), Hidden: int(c.HiddenSize), Tied: c.Tied}
}

// decoderIn names the module of the text part that holds the embedding, the layers and the last norm.
// Some releases of transformers save a fine-tuned model with language_model up to three times in each name.
func decoderIn(text nn.Module) string {
	for depth := 1; depth <= 3; depth++ {
		if nested := "model" + strings.Repeat("."+languageModel, depth); text.Has(nested + ".embed_tokens") {
			return nested
		}
	}
	return "model"
}

func (c *decoderConfig) vocabularyIn(text nn.Module) nn.Vocabulary {
	v := c.vocabulary()
	v.Embedding = decoderIn(text) + ".embed_tokens"
	return v
}

func (c *decoderConfig) loadDecoder(m nn.Module, loadLayer func(m nn.Module, index int) Layer) *llamaModel {
	m = textPart(m)
	decoder := m.Sub(decoderIn(m))
	list := decoder.Sub("layers")
	if decoder.Has("blocks.0.input_layernorm") { // as transformers saves Kimi
		list = decoder.Sub("blocks")
	}
	return &llamaModel{
		tables: m.Tables(c.vocabularyIn(m)),
		layers: nn.Layers(list, int(c.Layers), loadLayer),
		norm:   decoder.Norm("norm", int(c.HiddenSize), c.Epsilon),
		list:   list.Name(""),
	}
}

func (m *llamaModel) Embed(dst backend.Tensor, tokens nn.Tokens) { m.tables.Embed(dst, tokens) }

func (m *llamaModel) Layers() []Layer { return m.layers }

func (m *llamaModel) Norm(dst, src backend.Tensor) { m.norm.Apply(dst, src) }

func (m *llamaModel) Logits(dst, hidden backend.Tensor) { m.tables.Output(dst, hidden) }

func (m *llamaModel) Tables() *nn.Tables { return m.tables }

func (m *llamaModel) Skips(tensor string) bool {
	var layer int
	if _, err := fmt.Sscanf(tensor, m.list+"%d.", &layer); err == nil {
		return layer >= len(m.layers) && layer < len(m.layers)+m.predictors
	}
	return isVision(tensor)
}
