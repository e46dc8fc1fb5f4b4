package models

import (
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A multi-token prediction (MTP) layer is an extra decoder layer in a model's own checkpoint. As in an EAGLE head,
// its row i takes token i+1 and a state for token i, and predicts token i+2. That state is the model's output or the
// layer's own, in both cases after the final norm.

// A Predictor is a [Target] whose checkpoint may have MTP layers.
type Predictor interface {
	MTP() *MTP
}

// MTP is the config of a checkpoint's first MTP layer, which drafts every position.
type MTP struct {
	decoder *decoderConfig
	// declared is the number of MTP layers in config.json, and key is its key there.
	declared count
	key      string
	// module holds the first MTP layer. The other four name parts within it.
	module                                           string
	embeddingNorm, stateNorm, projection, outputNorm string
	// list, if set, names the list of decoder layers within module. Otherwise module is itself the decoder layer.
	list              string
	zeroCenteredNorms bool
	// refusal is set if the layer is of a kind that cannot be run.
	refusal error
	// repeats are copies of the model's embedding and output matrix, which no engine reads.
	repeats   []string
	loadLayer func(m nn.Module) Layer
}

// ReadMTP reads the config of a whole model, which must declare MTP layers.
func ReadMTP(dir string) (*MTP, error) {
	target, err := ReadTarget(dir)
	if err != nil {
		return nil, err
	}
	predictor, ok := target.(Predictor)
	if !ok {
		return nil, fault.Unsupported("MTP layers in this architecture, only in DeepSeek-V3's and Qwen3.5's")
	}
	c := predictor.MTP()
	if c.declared <= 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "the model has no MTP layers, since %s is missing or 0 in its config.json", c.key)
	}
	return c, c.refusal
}

// layer names the first decoder layer.
func (c *MTP) layer() string {
	if c.list == "" {
		return c.module
	}
	return c.module + "." + c.list + ".0"
}

// Info has the vocabulary, the context, and the hidden state that the layer reads.
func (c *MTP) Info() speculative.DraftInfo {
	shape := c.decoder.Shape()
	return speculative.DraftInfo{Vocabulary: shape.Vocabulary, MaxContext: shape.MaxContext, HiddenSize: shape.HiddenSize, Taps: []int{speculative.NormedTap}}
}

// String says which layer drafts.
func (c *MTP) String() string {
	if c.declared > 1 {
		return fmt.Sprintf("%s, the first of the model's %d MTP layers", c.layer(), c.declared)
	}
	return c.layer() + ", the model's MTP layer"
}

// Loads reports whether a tensor of the checkpoint is the layer's own.
func (c *MTP) Loads(tensor string) bool {
	part, within := strings.CutPrefix(strings.TrimPrefix(tensor, languageModel+"."), c.module+".")
	if c.list != "" && strings.HasPrefix(part, c.list+".") {
		return within && strings.HasPrefix(part, c.list+".0.")
	}
	return within && !slices.ContainsFunc(c.repeats, func(repeat string) bool { return strings.HasPrefix(part, repeat+".") })
}

// MTPNetwork is an MTP layer on a backend.
type MTPNetwork struct {
	backend                              backend.Backend
	tables                               *nn.Tables
	embeddingNorm, stateNorm, outputNorm nn.Norm
	projection                           nn.Projection
	layer                                Layer
}

// Load shares the model's tables, if it is given them.
func (c *MTP) Load(m nn.Module, lent *nn.Tables) *MTPNetwork {
	if !m.Model().Restrict(c.Loads) {
		m.Model().Fail(fault.Errorf(speculative.ErrInvalid,
			"the checkpoint has no tensors of the MTP layer %s, though its config.json sets %s; quantized copies often leave that layer out", c.layer(), c.key))
	}
	if c.zeroCenteredNorms {
		m = m.WithZeroCenteredNorms()
	}
	text, root, hidden, epsilon := textPart(m), m, int(c.decoder.HiddenSize), c.decoder.Epsilon
	if !root.Has(c.module + "." + c.projection) { // the layer may lie beside the text part, or within it
		root = text
	}
	m = root.Sub(c.module).AsLayer(0)
	return &MTPNetwork{
		backend:       m.Model().Backend,
		tables:        text.SharedTables(c.decoder.vocabularyIn(text), lent),
		embeddingNorm: m.Norm(c.embeddingNorm, hidden, epsilon),
		stateNorm:     m.Norm(c.stateNorm, hidden, epsilon),
		projection:    m.Projection(nn.Linear{Name: c.projection}, hidden, 2*hidden),
		layer:         c.loadLayer(root.Sub(c.layer()).AsLayer(0)),
		outputNorm:    m.Norm(c.outputNorm, hidden, epsilon),
	}
}

// Fuse takes the target's states as they are.
func (n *MTPNetwork) Fuse(states, taps backend.Tensor) { n.backend.Copy(states, taps) }

// Advance runs a row for each token and state, but only through attention. Later rows need nothing more from it.
func (n *MTPNetwork) Advance(p *nn.Pass, states backend.Tensor, tokens nn.Tokens) {
	hidden := states.Cols
	joined := n.backend.Alloc(states.Rows, 2*hidden)
	defer n.backend.Free(joined)
	embedded, normed := joined.Columns(0, hidden), joined.Columns(hidden, 2*hidden)
	n.tables.Embed(embedded, tokens)
	n.embeddingNorm.Apply(embedded, embedded)
	n.stateNorm.Apply(normed, states)
	n.projection.Apply(states, joined)
	n.layer.Attend(p, states)
}

// Predict runs the feed-forward block and computes logits, so only rows that propose a token read any experts. It
// leaves the next rows' states in outputs.
func (n *MTPNetwork) Predict(logits, outputs backend.Tensor) {
	n.layer.FeedForward(outputs)
	n.outputNorm.Apply(outputs, outputs)
	n.tables.Output(logits, outputs)
}
