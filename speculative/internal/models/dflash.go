package models

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// DFlash is a few layers of Qwen3's kind, which guess a block of tokens in one pass. The block's first
// row is the text's last token, called the anchor, and the others are a mask token. They attend to each
// other, and to keys and values that each layer makes from the target's hidden states for the text.

// Block is the config of DFlash or of a relative, in any of the published layouts.
type Block struct {
	blockSwitches
	// Info has the vocabulary, the context, and the hidden states that the draft reads.
	Info                   speculative.DraftInfo
	tapsReason, streamNote string
	layer                  qwen3Config

	// DSpark and DFlash 2 set their own name, and an extend that loads the parts that they add.
	name   string
	extend func(m nn.Module, n *BlockNetwork)
}

type blockSwitches struct {
	Size      count `json:"block_size"`
	MaskToken count `json:"mask_token_id"`
	// With FromAnchor, every row guesses the token after its own position. Otherwise each row guesses the token at
	// its own position, and row 0 guesses nothing.
	FromAnchor       bool  `json:"sample_from_anchor"`
	DraftVocabulary  count `json:"draft_vocab_size"`
	TargetHiddenSize count `json:"target_hidden_size"`
	// TargetLayers is usually the target's depth. TorchSpec puts the number of taps there, and the depth in
	// TargetDepth.
	TargetLayers count `json:"num_target_layers"`
	TargetDepth  count `json:"target_num_hidden_layers"`
	// OutputIDs name the layers whose outputs are tapped. InputIDs, which speculators writes, name the layers whose
	// inputs are.
	OutputIDs  pyjson.Counts `json:"target_layer_ids"`
	InputIDs   pyjson.Counts `json:"aux_hidden_state_layer_ids"`
	Speculator string        `json:"speculators_model_type"`
	Stream     string        `json:"aux_hidden_stream"`

	// IsCausal, or else Causal, applies to all layers. If neither is set, sliding layers are causal and full layers
	// are not, unless the two keys after them say otherwise.
	IsCausal         *bool `json:"is_causal"`
	Causal           *bool `json:"causal"`
	SlidingSeesAhead bool  `json:"sliding_window_non_causal"`
	FullIsCausal     bool  `json:"full_attention_causal"`

	FCNorm         bool    `json:"fc_norm"`
	EmbeddingScale float32 `json:"input_embedding_scale"`
	LogitScale     float32 `json:"output_multiplier"`
	LogitCap       float32 `json:"final_logit_softcapping"`
}

// blockDefaults returns z-lab's defaults, or speculators' for a config in its layout.
func blockDefaults(file pyjson.Object) blockSwitches {
	defaults := blockSwitches{Size: 16, MaskToken: -1, EmbeddingScale: 1, LogitScale: 1}
	if file.Has("speculators_model_type") {
		defaults.Size = 8
	}
	return defaults
}

func readDFlash(file pyjson.Object, opts HeadOptions) (*Block, error) {
	c, keys, err := readBlock(file, opts, blockDefaults(file))
	if string(keys["projector_type"]) == `"dspark"` { // SpecForge's, from before it had a class
		return readDSpark(file, opts)
	}
	return c, err
}

// readBlock reads what all block drafts share. It also returns the file's keys, overridden by those of
// dflash_config, so that DSpark and DFlash 2 can read their own.
func readBlock(file pyjson.Object, opts HeadOptions, defaults blockSwitches) (*Block, pyjson.Object, error) {
	var nested struct {
		Switches pyjson.Object `json:"dflash_config"`
		Layer    pyjson.Object `json:"transformer_layer_config"`
	}
	err := file.Decode(&nested)
	c, keys := &Block{blockSwitches: defaults, name: "DFlash"}, nested.Switches.Over(file)
	// vLLM reads these two from other places.
	keys = keys.Over(pyjson.Object{"is_causal": nested.Layer["is_causal"], "output_multiplier": keys["logit_scale"]})
	if err := cmp.Or(err, refuseOtherBlocks(keys), keys.Decode(&c.blockSwitches)); err != nil {
		return nil, nil, err
	}
	if c.Speculator == "" {
		err = c.readLayer(file, true, opts)
	} else if kind := string(nested.Layer["model_type"]); nested.Layer != nil {
		err = c.readLayer(nested.Layer, kind == "" || kind == `"qwen3"`, opts)
	} else {
		err = errors.New("transformer_layer_config is missing")
	}
	if err != nil {
		return nil, nil, err
	}
	l := &c.layer
	c.DraftVocabulary = cmp.Or(c.DraftVocabulary, l.Vocabulary)
	c.Info = speculative.DraftInfo{Vocabulary: int(l.Vocabulary), MaxContext: int(l.MaxPositions), HiddenSize: int(cmp.Or(c.TargetHiddenSize, l.HiddenSize))}
	usual := mixedStream // as in SGLang, for which the published ones were trained
	if c.Speculator != "" {
		usual = prefixStream // as in vLLM, whose trainer that is
	}
	if c.Info.MixedTaps, c.streamNote, err = opts.tapStream(c.Stream, usual); err == nil {
		c.Info.Taps, c.tapsReason, err = c.taps(opts)
	}
	return c, keys, cmp.Or(c.check(), err)
}

// refuseOtherBlocks returns an error for variants that are not implemented. They may have no extra tensor, so only
// their keys reveal them.
func refuseOtherBlocks(keys pyjson.Object) error {
	var c struct {
		Attention   string  `json:"attention_mode"`
		LatentRank  count   `json:"kv_lora_rank"`
		Projector   string  `json:"projector_type"`
		Halves      *bool   `json:"is_neox_style"`
		ValueScale  float32 `json:"attention_value_scale"`
		ShiftLabel  bool    `json:"shift_label"`
		AllWindowed bool    `json:"use_swa"`
		WindowSize  count   `json:"swa_window_size"`
	}
	switch err := keys.Decode(&c); {
	case err != nil:
		return err
	case c.Attention == "mla" || c.Attention == "" && c.LatentRank > 0:
		return fault.Unsupported("block drafts with latent attention (MLA), only those with grouped-query attention")
	case !slices.Contains([]string{"", "gqa", "mha"}, c.Attention):
		return fault.Unsupported("attention_mode %q", c.Attention)
	case c.Projector != "" && c.Projector != "dspark":
		return fault.Unsupported("projector_type %q", c.Projector)
	case c.Halves != nil && !*c.Halves:
		return fault.Unsupported("a block draft whose is_neox_style is false")
	case c.ValueScale != 0 && c.ValueScale != 1:
		return fault.Unsupported("attention_value_scale")
	case c.ShiftLabel:
		return fault.Unsupported("shift_label")
	case c.AllWindowed || c.WindowSize != 0:
		return fault.Unsupported("use_swa or swa_window_size, only windows that layer_types and sliding_window give")
	}
	return nil
}

// readLayer reads the layers' keys, with Qwen3's defaults or with Llama's.
//
// A sliding layer's window is measured from each row. speculators' trainer measures it from the block's first row,
// so the two differ in the oldest few tokens.
func (c *Block) readLayer(file pyjson.Object, isQwen bool, opts HeadOptions) error {
	l := &c.layer
	if l.qwen2Config = qwen2Defaults(file); isQwen {
		l.HeadDim = 128
	} else {
		file = file.Without("use_sliding_window", "max_window_layers")
		l.UseSlidingWindow, l.SlidingWindow, l.MaxWindowLayers = true, 0, math.MaxInt32
	}
	l.MaxPositions = count(opts.Target.MaxContext)
	if err := l.read(file.Without("is_causal"), l); err != nil {
		return err
	}
	return cmp.Or(opts.overrideRope(&l.rope), refuseAttnFactor(file, l.rope))
}

// refuseAttnFactor returns an error for YaRN's attn_factor, which vLLM applies and transformers ignores.
func refuseAttnFactor(file pyjson.Object, c rope.Config) error {
	for _, key := range []string{"rope_scaling", "rope_parameters"} {
		var yarn struct {
			Factor float64 `json:"attn_factor"`
		}
		if pyjson.Unmarshal(file[key], &yarn) == nil && cmp.Or(yarn.Factor, 1) != 1 && c.Kind == rope.YaRN && c.AttentionFactor == 0 {
			return fault.Unsupported("attn_factor, on which engines disagree; set attention_factor to what the draft's cosines and sines were multiplied by in training")
		}
	}
	return nil
}

func (c *Block) check() error {
	switch {
	case c.Guesses() < 1 || c.Size > cache.DraftPassTokens:
		return fmt.Errorf("block_size is %d, but a block must guess a token and have at most %d rows", c.Size, cache.DraftPassTokens)
	case c.MaskToken < 0 || c.MaskToken >= c.layer.Vocabulary:
		return fmt.Errorf("mask_token_id is missing, or outside the vocabulary of %d", c.layer.Vocabulary)
	case c.EmbeddingScale <= 0 || c.LogitScale <= 0:
		return errors.New("input_embedding_scale and output_multiplier must be positive")
	case c.LogitCap > 0 && op.SoftCap{Cap: c.LogitCap}.Validate(op.Sizes{}) != nil:
		return fmt.Errorf("final_logit_softcapping is %g, which is out of range", c.LogitCap)
	}
	return cmp.Or(positive("draft_vocab_size", c.DraftVocabulary), positive("target_hidden_size", count(c.Info.HiddenSize)))
}

// taps resolves the config's layer ids to layer inputs, and says how.
func (c *Block) taps(opts HeadOptions) (taps []int, reason string, err error) {
	depth := int(c.TargetLayers)
	if depth == 0 || depth == len(c.OutputIDs) {
		depth = cmp.Or(int(c.TargetDepth), opts.Target.Layers)
	}
	switch {
	case len(opts.Taps) > 0:
		return slices.Clone(opts.Taps), "as asked", nil
	case c.Speculator != "" && len(c.InputIDs) == 0:
		return nil, "", errors.New("aux_hidden_state_layer_ids is missing")
	case depth != opts.Target.Layers && opts.Target.Layers > 0 && c.Speculator == "":
		return nil, "", fault.Errorf(speculative.ErrMismatch, "the draft is for a target of %d layers, but this one has %d", depth, opts.Target.Layers)
	case c.Speculator != "" || len(c.InputIDs) > 0 && len(c.OutputIDs) == 0:
		return c.InputIDs, "as config.json names them", nil
	case len(c.OutputIDs) > 0:
		return afterLayers(c.OutputIDs), fmt.Sprintf("config.json's target_layer_ids %v name layer outputs", []int(c.OutputIDs)), nil
	}
	// There is one for each of the draft's layers, spread from the target's second to its third from last.
	ids := []int{depth / 2}
	if last := min(int(c.layer.Layers), opts.Target.Layers) - 1; last > 0 {
		for ids = nil; len(ids) <= last; {
			ids = append(ids, int(math.RoundToEven(1+float64(len(ids)*(depth-4))/float64(last))))
		}
	}
	return afterLayers(ids), "DFlash's default, as config.json names none", nil
}

func (c *Block) seesAhead(layer int) bool {
	if causal := cmp.Or(c.IsCausal, c.Causal); causal != nil {
		return !*causal
	}
	if c.layer.isKind(layer, slidingAttention) || c.layer.windowAt(layer) > 0 {
		return c.SlidingSeesAhead
	}
	return !c.FullIsCausal
}

// Guesses returns how many tokens a block guesses. Each comes from one of the block's last rows.
func (c *Block) Guesses() int {
	if c.FromAnchor {
		return int(c.Size)
	}
	return int(c.Size) - 1
}

// String says what kind of draft this is, which hidden states it taps, and why.
func (c *Block) String() string {
	return fmt.Sprintf("%s draft of %d tokens a block; taps the inputs of layers %v (%s)%s", c.name, c.Guesses(), c.Info.Taps, c.tapsReason, c.streamNote)
}

// Shape returns the draft's layers and the width of its states.
func (c *Block) Shape() speculative.TargetInfo { return c.layer.Shape() }

// BlockNetwork is a block draft on a backend.
type BlockNetwork struct {
	draftParts
	config                     *Block
	backend                    backend.Backend
	embeddingScale, logitScale nn.Multiplier
	contextNorm, norm          nn.Norm
	layers                     []*llamaLayer
	contexts                   []nn.BlockMixer // the layers' attention

	// narrow, if set, is the last step in computing a block's logits.
	narrow func(logits backend.Tensor)
	// Follow, if set, adjusts each row of logits for the token that precedes that row's guess. outputs are the
	// states that the logits came from.
	Follow func(logits, outputs backend.Tensor, previous nn.Tokens)
	// Confidence, if set, fills a column with the log-odds that each guess is accepted, given that the guesses
	// before it are.
	Confidence func(dst, outputs backend.Tensor, previous nn.Tokens)
}

// Load takes the target's tables for those that the draft lacks.
func (c *Block) Load(m nn.Module, lentEmbedding, lentOutput quant.Matrix) *BlockNetwork {
	l, w := &c.layer, m.Model()
	n := &BlockNetwork{
		draftParts: l.loadDraftTables(m, m, c.DraftVocabulary, lentEmbedding, lentOutput),
		config:     c, backend: w.Backend,
		embeddingScale: m.Multiplier(c.EmbeddingScale), logitScale: m.Multiplier(c.LogitScale),
		contextNorm: m.Norm("hidden_norm", int(l.HiddenSize), l.Epsilon),
		norm:        m.Norm("norm", int(l.HiddenSize), l.Epsilon),
	}
	n.loadFusion(m, &l.decoderConfig, c.Info, c.tapsReason, c.FCNorm)
	n.layers = nn.Layers(m.Sub("layers"), int(l.Layers), func(m nn.Module, index int) *llamaLayer {
		attention := m.Sub("self_attn").BlockAttention(l.normedAttention(l.windowAt(index)), c.seesAhead(index))
		n.contexts = append(n.contexts, attention)
		return l.loadLayer(m, attention, m.Sub("mlp").MLP(l.mlp(l.IntermediateSize, false)))
	})
	if c.LogitCap > 0 {
		w.Fail(op.Check(w.Backend, op.SoftCap{}))
	}
	if c.extend != nil {
		c.extend(m, n)
	}
	return n
}

// Remember caches the keys and values for rows of the target's taps, which it overwrites.
func (n *BlockNetwork) Remember(p *nn.Pass, taps backend.Tensor) {
	context := n.backend.Alloc(taps.Rows, int(n.config.layer.HiddenSize))
	defer n.backend.Free(context)
	n.Fuse(context, taps)
	n.contextNorm.Apply(context, context)
	for _, attention := range n.contexts {
		attention.Remember(p, context)
	}
}

// Run runs whole blocks of tokens through the layers, and sets outputs to their normed states.
func (n *BlockNetwork) Run(p *nn.Pass, outputs backend.Tensor, tokens nn.Tokens) {
	n.tables.Embed(outputs, tokens)
	n.embeddingScale.Apply(outputs)
	for _, layer := range n.layers {
		layer.Attend(p, outputs)
		layer.FeedForward(outputs)
	}
	n.norm.Apply(outputs, outputs)
}

// Predict computes the logits of outputs, as they are before Follow.
func (n *BlockNetwork) Predict(logits, outputs backend.Tensor) {
	n.tables.Output(logits, outputs)
	n.logitScale.Apply(logits)
	if limit := n.config.LogitCap; limit > 0 {
		op.Run(n.backend, op.SoftCap{Dst: logits, Src: logits, Cap: limit})
	}
	if n.narrow != nil {
		n.narrow(logits)
	}
}
