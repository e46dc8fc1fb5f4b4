package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// A Codebook has a short row for each token. Every rank holds it whole.
type Codebook struct {
	backend backend.Backend
	table   backend.Weight
	width   int
}

// Codebook loads the module of that name, or else the tensor.
func (m Module) Codebook(name string, tokens, width int) Codebook {
	c := Codebook{backend: m.model.Backend, width: width}
	if m.model.Has(m.Name(name)) {
		c.table = m.model.LoadExact(m.place, m.model.Floats(m.Name(name), tokens, width))
	} else {
		c.table = m.exact(m.place, name, tokens, width)
	}
	return c
}

// Embed sets each row of dst to its token's row of the codebook.
func (c Codebook) Embed(dst backend.Tensor, tokens Tokens) { embed(c.backend, dst, c.table, tokens) }

// With calls use with the tokens' rows, in a tensor that lasts only for the call.
func (c Codebook) With(count int, tokens Tokens, use func(rows backend.Tensor)) {
	rows := c.backend.Alloc(count, c.width)
	defer c.backend.Free(rows)
	c.Embed(rows, tokens)
	use(rows)
}

// Rescore is [op.Rescore] by this table.
func (c Codebook) Rescore(logits, left, right backend.Tensor) {
	op.Run(c.backend, op.Rescore{Logits: logits, Left: left, Right: right, Table: c.table})
}
