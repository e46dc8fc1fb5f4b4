package models

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// An EAGLE-3 or 3.1 head is a layer or two of Llama's or DeepSeek-V3's kind. Its row i takes token i+1 and a state
// for token i, and predicts token i+2. That state is either fused from three of the target's hidden states, or is
// the head's own output for the row before.
//
// A head without embed_tokens or lm_head borrows the target's. The tensor d2t maps a reduced vocabulary to the
// target's.

// HeadOptions says what a head is for, and overrides its config.
type HeadOptions struct {
	Target                     speculative.TargetInfo
	Taps                       []int
	TapStream                  string
	RopeTheta, AttentionFactor float64
}

func (o HeadOptions) overrideRope(c *rope.Config) error {
	c.Theta, c.AttentionFactor = cmp.Or(o.RopeTheta, c.Theta), cmp.Or(o.AttentionFactor, c.AttentionFactor)
	if o.AttentionFactor != 0 && (c.Kind != rope.YaRN || !(o.AttentionFactor > 0 && o.AttentionFactor <= math.MaxFloat32)) {
		return fault.Errorf(speculative.ErrInvalid, "attention_factor can be set only to a positive number, and only for a draft that uses YaRN")
	}
	return nil
}

// Eagle3 is a head's config, in any of the published layouts.
type Eagle3 struct {
	eagle3Switches
	// Info has the vocabulary, the context, and the hidden states that the head reads.
	Info                   speculative.DraftInfo
	tapsReason, streamNote string

	// kind names the layers, which have these sizes and this attention.
	kind          string
	layer         *decoderConfig
	mlpBias       bool
	loadAttention func(m nn.Module, index, inputs int) nn.Mixer
}

type eagle3Switches struct {
	DraftVocabulary  count         `json:"draft_vocab_size"`
	TargetHiddenSize count         `json:"target_hidden_size"`
	LayerIDs         pyjson.Counts `json:"eagle_aux_hidden_state_layer_ids"`
	// InputIDs is vLLM's other name for the taps. AngelSlim's OutputIDs name the layers before them.
	InputIDs   pyjson.Counts `json:"layer_ids"`
	OutputIDs  pyjson.Counts `json:"aux_hidden_states_layer_ids"`
	Speculator string        `json:"speculators_model_type"`
	Stream     string        `json:"aux_hidden_stream"`

	// Without UseStates, the head has no fc, and reads the target's state after its final norm.
	UseStates          bool    `json:"use_aux_hidden_state"`
	FCNorm             bool    `json:"fc_norm"`
	OldFCNorm          bool    `json:"use_aux_norm"`
	NormBeforeFC       bool    `json:"norm_before_fc"`
	NormBeforeResidual bool    `json:"norm_before_residual"`
	NormOutput         bool    `json:"norm_output"`
	LastNorm           bool    `json:"use_last_layernorm"`
	LogitScale         float32 `json:"logit_scale"`
}

func readLlamaEagle3(file pyjson.Object, opts HeadOptions) (*Eagle3, error) {
	return readEagle3(file, file, opts, (*Eagle3).readLlamaLayer)
}

func readQwenEagle3(file pyjson.Object, opts HeadOptions) (*Eagle3, error) {
	return readEagle3(file, file, opts, (*Eagle3).readQwenLayer)
}

func readLatentEagle3(file pyjson.Object, opts HeadOptions) (*Eagle3, error) {
	return readEagle3(file, file, opts, (*Eagle3).readLatentLayer)
}

func readSpeculatorsEagle3(file pyjson.Object, opts HeadOptions) (*Eagle3, error) {
	var layer pyjson.Object
	var id checkpoint.Identity
	switch {
	case pyjson.Unmarshal(file["transformer_layer_config"], &layer) != nil || layer == nil || layer.Decode(&id) != nil:
		return nil, fault.Unsupported("speculators_model_type %q without a transformer_layer_config", "eagle3")
	case cmp.Or(id.ModelType, "qwen3") == "qwen3":
		return readEagle3(file, layer, opts, (*Eagle3).readQwenLayer)
	}
	return readEagle3(file, layer, opts, (*Eagle3).readLlamaLayer)
}

// readEagle3 reads a head's switches from file and its layers' keys from layer. The two differ only in speculators'
// layout.
func readEagle3(file, layer pyjson.Object, opts HeadOptions, readLayer func(*Eagle3, pyjson.Object) error) (*Eagle3, error) {
	c := &Eagle3{eagle3Switches: eagle3Switches{UseStates: true, LastNorm: true}, layer: new(decoderDefaults(count(opts.Target.MaxContext)))}
	c.layer.Layers = 1
	switches, err := gatherSwitches(file)
	err = cmp.Or(err, switches.Decode(&c.eagle3Switches))
	c.FCNorm, c.LogitScale = c.FCNorm || c.OldFCNorm, cmp.Or(c.LogitScale, 1)
	switch {
	case err != nil:
		return nil, err
	case c.FCNorm && c.NormBeforeFC:
		return nil, errors.New("fc_norm and norm_before_fc exclude each other")
	case c.LogitScale < 0:
		return nil, fmt.Errorf("logit_scale is %v; it must be positive", c.LogitScale)
	}
	whole := switches.Only("layer_types", "sliding_window", "use_sliding_window")
	maps.Copy(whole, layer)
	if err := readLayer(c, whole); err != nil {
		return nil, err
	}
	c.DraftVocabulary = cmp.Or(c.DraftVocabulary, c.layer.Vocabulary)
	c.Info = speculative.DraftInfo{Vocabulary: int(c.layer.Vocabulary), MaxContext: int(c.layer.MaxPositions), HiddenSize: int(cmp.Or(c.TargetHiddenSize, c.layer.HiddenSize))}
	c.Info.Taps, c.tapsReason = c.taps(opts)
	c.Info.MixedTaps, c.streamNote, err = opts.tapStream(c.Stream, prefixStream)
	return c, cmp.Or(err, opts.overrideRope(&c.layer.rope))
}

// gatherSwitches merges the places where trainers put a head's switches. The top level wins, except for the keys
// that vLLM or SGLang look for in eagle_config first.
func gatherSwitches(file pyjson.Object) (pyjson.Object, error) {
	var nested struct {
		Eagle pyjson.Object `json:"eagle_config"`
		Layer pyjson.Object `json:"transformer_layer_config"`
	}
	err := file.Decode(&nested)
	first := nested.Eagle.Only("eagle_aux_hidden_state_layer_ids", "use_aux_hidden_state", "norm_before_fc")
	if ids := new(pyjson.Counts); pyjson.Unmarshal(first["eagle_aux_hidden_state_layer_ids"], ids) == nil && len(*ids) == 0 {
		delete(first, "eagle_aux_hidden_state_layer_ids") // an empty list names no taps
	}
	return first.Over(file).Over(nested.Eagle).Over(nested.Layer), err
}

// taps turns the config's layer ids into taps, which are the inputs of layers, and gives the reason. Trainers
// disagree on whether an id names a layer's input or its output, and no key says which. In published configs, lists
// of outputs start at 1 and lists of inputs at 2.
func (c *Eagle3) taps(opts HeadOptions) (taps []int, reason string) {
	switch ids := []int(c.LayerIDs); {
	case len(opts.Taps) > 0:
		return slices.Clone(opts.Taps), "as asked"
	case !c.UseStates:
		return []int{speculative.NormedTap}, "as use_aux_hidden_state is false"
	case len(ids) > 0 && c.Speculator == "" && ids[0] == 1:
		return afterLayers(ids), fmt.Sprintf("as config.json lists %v, taken to be layer outputs", ids)
	case len(ids) > 0:
		return ids, "as config.json names them"
	case len(c.OutputIDs) > 0:
		return afterLayers(c.OutputIDs), fmt.Sprintf("config.json's aux_hidden_states_layer_ids %v name layer outputs", []int(c.OutputIDs))
	case len(c.InputIDs) > 0:
		return c.InputIDs, "as config.json names them"
	}
	return []int{2, opts.Target.Layers / 2, opts.Target.Layers - 3}, "EAGLE-3's default, as config.json names none"
}

// readLlamaLayer gives a window to the layers that layer_types lists. That is Qwen's rule with use_sliding_window
// on.
func (c *Eagle3) readLlamaLayer(file pyjson.Object) error {
	return c.readGroupedLayer(file.Without("use_sliding_window", "max_window_layers"), qwen2Config{UseSlidingWindow: true, MaxWindowLayers: math.MaxInt32})
}

func (c *Eagle3) readQwenLayer(file pyjson.Object) error {
	return c.readGroupedLayer(file, qwen2Defaults(file))
}

func (c *Eagle3) readGroupedLayer(file pyjson.Object, defaults qwen2Config) error {
	defaults.decoderConfig = *c.layer
	l := &struct {
		qwen3Config
		MLPBias bool `json:"mlp_bias"`
	}{qwen3Config: qwen3Config{qwen2Config: defaults}}
	err := l.read(file, l)
	c.kind, c.layer, c.mlpBias = "Llama", &l.decoderConfig, l.MLPBias
	c.loadAttention = func(m nn.Module, index, inputs int) nn.Mixer {
		a := l.attention(l.AttentionBias)
		if a.Inputs, a.Window = inputs, l.windowAt(index); m.Has("q_norm") {
			a.QueryNorm, a.KeyNorm, a.Epsilon = "q_norm", "k_norm", l.Epsilon
		}
		return m.Attention(a)
	}
	return err
}

func (c *Eagle3) readLatentLayer(file pyjson.Object) error {
	l := &struct {
		latentConfig
		MLPBias       bool  `json:"mlp_bias"`
		SlidingWindow count `json:"sliding_window"`
	}{latentConfig: latentConfig{decoderConfig: *c.layer}}
	err := l.read(file, l)
	c.kind, c.layer, c.mlpBias = "MLA", &l.decoderConfig, l.MLPBias
	c.loadAttention = func(m nn.Module, index, inputs int) nn.Mixer {
		a := l.attention()
		if a.Inputs, a.Epsilon = inputs, l.Epsilon; l.isKind(index, slidingAttention) { // vLLM has rms_norm_eps in the latent norms
			a.Window = l.window(l.SlidingWindow)
		}
		return m.LatentAttention(a)
	}
	return err
}

// String says what kind of head this is, which hidden states it taps, and why.
func (c *Eagle3) String() string {
	version := "3"
	if c.FCNorm || c.NormOutput {
		version = "3.1"
	}
	if slices.Equal(c.Info.Taps, []int{speculative.NormedTap}) {
		return fmt.Sprintf("EAGLE-%s %s head; taps the state after the final norm (%s)", version, c.kind, c.tapsReason)
	}
	return fmt.Sprintf("EAGLE-%s %s head; taps the inputs of layers %v (%s)%s", version, c.kind, c.Info.Taps, c.tapsReason, c.streamNote)
}

// Shape returns the head's layers and the width of its states.
func (c *Eagle3) Shape() speculative.TargetInfo { return c.layer.Shape() }

// Eagle3Network is a head on a backend.
type Eagle3Network struct {
	draftParts
	config           *Eagle3
	backend          backend.Backend
	hiddenNorm, norm nn.Norm
	layers           []*llamaLayer
}

// Load takes the target's tables for those that the head lacks.
func (c *Eagle3) Load(m nn.Module, lentEmbedding, lentOutput quant.Matrix) *Eagle3Network {
	l, root := c.layer, m
	if m.Has("model.fc") || m.Has("model.layers.0.hidden_norm") {
		root = m.Sub("model")
	}
	hidden := int(l.HiddenSize)
	n := &Eagle3Network{draftParts: l.loadDraftTables(m, root, c.DraftVocabulary, lentEmbedding, lentOutput), config: c, backend: m.Model().Backend}
	if c.UseStates {
		n.loadFusion(root, l, c.Info, c.tapsReason, c.FCNorm)
	} else if width := len(c.Info.Taps) * c.Info.HiddenSize; width != hidden {
		m.Model().Fail(fmt.Errorf("use_aux_hidden_state is false, so the head takes %d values as they are, but its taps have %d", hidden, width))
	}
	if c.NormBeforeFC && c.UseStates {
		n.fusionNorms = []nn.Norm{root.Norm("input_norm", len(c.Info.Taps)*c.Info.HiddenSize, l.Epsilon)}
	}
	n.layers = nn.Layers(root.Sub("layers"), int(l.Layers), func(m nn.Module, index int) *llamaLayer {
		inputs := hidden
		if index == 0 {
			if root.Has("midlayer.hidden_norm") {
				m = root.Sub("midlayer").AsLayer(0)
			}
			inputs, n.hiddenNorm = 2*hidden, m.Norm("hidden_norm", hidden, l.Epsilon)
		}
		return l.loadLayer(m, c.loadAttention(m.Sub("self_attn"), index, inputs), m.Sub("mlp").MLP(l.mlp(l.IntermediateSize, c.mlpBias)))
	})
	if c.LastNorm = c.LastNorm || root.Has("norm"); c.LastNorm { // engines apply one that is there
		n.norm = root.Norm("norm", hidden, l.Epsilon)
	}
	return n
}

// Skips also passes over an fc that the head does not use, as vLLM does.
func (n *Eagle3Network) Skips(tensor string) bool {
	return n.draftParts.Skips(tensor) || !n.config.UseStates && strings.HasSuffix(tensor, "fc.weight")
}

// Fuse turns rows of the target's taps, which it may overwrite, into states.
func (n *Eagle3Network) Fuse(states, taps backend.Tensor) {
	if n.config.UseStates {
		n.draftParts.Fuse(states, taps)
	} else {
		n.backend.Copy(states, taps)
	}
}

// Advance runs a row for each token and state, and replaces each state with its row's output.
func (n *Eagle3Network) Advance(p *nn.Pass, states backend.Tensor, tokens nn.Tokens) {
	b, first, hidden := n.backend, n.layers[0], states.Cols
	joined := b.Alloc(states.Rows, 2*hidden)
	defer b.Free(joined)
	embedded, normed := joined.Columns(0, hidden), joined.Columns(hidden, 2*hidden)
	n.tables.Embed(embedded, tokens)
	first.inputNorm.Apply(embedded, embedded)
	n.hiddenNorm.Apply(normed, states)
	if n.config.NormBeforeResidual {
		b.Copy(states, normed)
	}
	first.attention.Forward(p, states, joined)
	first.FeedForward(states)
	for _, layer := range n.layers[1:] {
		layer.Attend(p, states)
		layer.FeedForward(states)
	}
}

// Predict computes the logits of outputs, before logit_scale, and turns those into the next rows' states.
func (n *Eagle3Network) Predict(logits, outputs backend.Tensor) {
	if n.config.LastNorm && !n.config.NormOutput {
		n.norm.With(outputs, func(normed backend.Tensor) { n.tables.Output(logits, normed) })
		return
	}
	n.norm.Apply(outputs, outputs)
	n.tables.Output(logits, outputs)
}
