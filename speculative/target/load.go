package target

import (
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// textPrefix comes before the language model's names in one that also sees.
const textPrefix = "language_model."

func (m *Model) load(c config) error {
	w, hidden, vocabulary := m.weights, m.info.HiddenSize, m.info.Vocabulary
	if w.SplitsExperts() && !w.Draft && c.mixture.Experts == 0 {
		return fmt.Errorf("%w: expert parallelism was asked for, but the model has no experts", speculative.ErrInvalid)
	}
	root := ""
	if w.HasLinear(textPrefix + "model.embed_tokens") {
		root = textPrefix
	}
	layers := root + "model.layers."
	if w.Has(root + "model.blocks.0.input_layernorm.weight") { // as transformers saves Kimi
		layers = root + "model.blocks."
	}
	embedding := w.Linear(root+"model.embed_tokens", vocabulary, hidden)
	head, tied := embedding, c.tied && !w.HasLinear(root+"lm_head")
	if !tied {
		head = w.Linear(root+"lm_head", vocabulary, hidden)
	}
	for i := 0; i < m.info.Layers && !w.Failed(); i++ {
		prefix := fmt.Sprint(layers, i, ".")
		m.layers = append(m.layers, m.stack.Layer(i, prefix, hidden, c.mixtureAt(i, w.HasLinear(prefix+"mlp.up_proj"))))
	}
	m.norm = m.stack.Norm(root+"model.norm", hidden)
	first, last := w.InLayer(0).AsTable(), w.AtEnd().AsTable()
	m.embedding = first.LoadExact(embedding)
	if format := headFormat(w.Quantize); tied && format == quant.None && head.Activations.Format == "" && first.Beside(last) {
		m.head = m.embedding // a device would otherwise hold two copies
	} else {
		m.head = last.Load(head, format)
	}
	m.hostEmbedding, m.hostHead = embedding.Matrix, head.Matrix

	err := w.Finish(func(name string) bool {
		var layer int
		_, notLayer := fmt.Sscanf(name, layers+"%d.", &layer)
		if isVision(name) || notLayer == nil && layer >= m.info.Layers && layer < m.info.Layers+c.predictors {
			m.skipped = append(m.skipped, name)
			return true
		}
		// Older checkpoints store the rotary frequencies, which transformers recomputes too.
		return strings.HasSuffix(name, "rotary_emb.inv_freq")
	})
	if err == nil && w.RoundActivations && !w.Rounding() {
		return fmt.Errorf("%w: activations were to be rounded, but the checkpoint has no rule for that", speculative.ErrInvalid)
	}
	return err
}

// headFormat spares the output matrix, whose rounding can double a model's divergence.
// The float formats leave it alone, as their makers' tools do.
func headFormat(others quant.Format) quant.Format {
	if others == quant.Int8 || others == quant.Int4 {
		return quant.Int8
	}
	return quant.None
}

func isVision(name string) bool {
	name = strings.TrimPrefix(name, "model.")
	return strings.HasPrefix(name, "vision_tower.") || strings.HasPrefix(name, "mm_projector.")
}
