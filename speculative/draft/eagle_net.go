package draft

import (
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/layers"
)

// eagleNet is a head's weights. Its row i takes token i+1 and a state for token
// i, and predicts token i+2.
type eagleNet struct {
	embedding, fc, head backend.Weight
	// fusionNorms split the taps evenly: one norm each, one over all, or none.
	fusionNorms      []layers.Norm
	hiddenNorm, norm layers.Norm
	layers           []*layers.Layer
	// targetIDs gives the token of each logit. It is nil for a whole vocabulary.
	targetIDs []int
	// targetIDVector holds the same on a backend that picks.
	targetIDVector backend.Weight
}

func (e *Eagle) load(target speculative.Target, cacheType quant.Format) error {
	w, c, n := e.weights, e.config, &e.net
	root := ""
	if w.HasLinear("model.fc") {
		root = "model."
	}
	first := root + "layers.0."
	if w.Has(root + "midlayer.hidden_norm.weight") {
		first = root + "midlayer."
	}
	c.layers.HeadNorms = w.Has(first + "self_attn.q_norm.weight")
	e.stack = layers.NewStack(w, c.layers, cacheType)
	hidden, taps := int(c.layers.HiddenSize), len(e.info.Taps)

	if shape := w.Shape(root + "fc.weight"); len(shape) == 2 && shape[1]%e.info.HiddenSize == 0 && shape[1]/e.info.HiddenSize != taps {
		w.Fail(fmt.Errorf("tensor fc.weight reads %d hidden states, but the taps are %v (%s)", shape[1]/e.info.HiddenSize, e.info.Taps, e.tapsReason))
	}
	e.loadVocabulary(root, target)
	n.fc = w.AtEnd().AsTable().Matrix(root+"fc", hidden, taps*e.info.HiddenSize)
	if c.NormBeforeFC {
		n.fusionNorms = append(n.fusionNorms, e.stack.Norm(root+"input_norm", taps*e.info.HiddenSize))
	}
	for i := 0; c.FCNorm && i < taps; i++ {
		n.fusionNorms = append(n.fusionNorms, e.stack.Norm(fmt.Sprint(root, "fc_norm.", i), e.info.HiddenSize))
	}
	n.hiddenNorm = e.stack.Norm(first+"hidden_norm", hidden)
	n.layers = append(n.layers, e.stack.Layer(0, first, 2*hidden, nil))
	for i := 1; i < int(c.layers.Layers) && !w.Failed(); i++ {
		n.layers = append(n.layers, e.stack.Layer(i, fmt.Sprintf("%slayers.%d.", root, i), hidden, nil))
	}
	if c.LastNorm = c.LastNorm || w.Has(root+"norm.weight"); c.LastNorm { // engines apply one that is there
		n.norm = e.stack.Norm(root+"norm", hidden)
	}

	// The inverse of d2t and a trainer's copies of the target's tensors are not needed to draft.
	return w.Finish(func(name string) bool {
		name = strings.TrimPrefix(name, root)
		return name == "t2d" || strings.HasPrefix(name, "verifier_") || strings.HasSuffix(name, "rotary_emb.inv_freq")
	})
}

// fuse turns rows of the target's taps, which it overwrites, into states.
func (e *Eagle) fuse(states, taps backend.Tensor) {
	b, norms := e.weights.Backend, e.net.fusionNorms
	for i, norm := range norms {
		part := taps.Columns(i*taps.Cols/len(norms), (i+1)*taps.Cols/len(norms))
		norm.Apply(b, part, part)
	}
	b.MatMul(taps, backend.Product{Dst: states, Weight: e.net.fc})
}

// advance runs a row for each token and state, and replaces each state with its row's output.
func (e *Eagle) advance(states backend.Tensor, tokens []int, batch backend.Batch) {
	b, n, hidden := e.weights.Backend, &e.net, states.Cols
	at := e.stack.Site(batch)
	defer at.Release()
	joined := b.Alloc(states.Rows, 2*hidden)
	defer b.Free(joined)

	embedded, normed, first := joined.Columns(0, hidden), joined.Columns(hidden, 2*hidden), n.layers[0]
	b.Embed(embedded, n.embedding, tokens)
	first.InputNorm.Apply(b, embedded, embedded)
	n.hiddenNorm.Apply(b, normed, states)
	if e.config.NormBeforeResidual {
		b.Copy(states, normed)
	}
	first.AttendTo(states, joined, at)
	first.FeedForward(b, states)
	for _, layer := range n.layers[1:] {
		layer.Attend(b, states, at)
		layer.FeedForward(b, states)
	}
}

// predict computes the logits of outputs, and turns those into the next rows' states.
func (e *Eagle) predict(logits, outputs backend.Tensor) {
	b, normed := e.weights.Backend, outputs
	if e.config.LastNorm && !e.config.NormOutput {
		normed = b.Alloc(outputs.Rows, outputs.Cols)
		defer b.Free(normed)
	}
	e.net.norm.Apply(b, normed, outputs)
	b.MatMul(normed, backend.Product{Dst: logits, Weight: e.net.head})
}
