package dryrun

import (
	"fmt"
	"math"
)

// steps counts the output: a token from prefill, then a round's proposal and its successor.
const steps = 3

// choosingBias exceeds any router score, so that all tokens choose the same experts.
const choosingBias = 2

// A wire is a weight that is not zero. INT4, FP4 and FP8 all hold its code, and its
// scale is a power of two, so every format stores the same matrix.
type wire struct {
	row, col    int
	code, scale float64
}

func (w wire) weight() float64 { return w.code * w.scale }

type wires []wire

// A circuit holds the wires of each module.
type circuit map[string]wires

func (c circuit) add(module string, w wire) { c[module] = append(c[module], w) }

// token returns token i of the text. Token 0 is the prompt, and the tables' last row.
func (s sizes) token(i int) int { return s.Vocabulary - 1 - i }

// firstChosen begins the chosen experts, which run to the last.
func (s sizes) firstChosen() int { return s.Experts - s.Chosen }

func (s sizes) lastAttention() string { return s.layerPrefix(s.Layers-1) + "self_attn." }
func (s sizes) lastRouter() string    { return s.router(s.Layers - 1) }
func (s sizes) lastExpert() string    { return s.expertPrefix(s.Layers-1, s.Experts-1) }

// slot spreads a few indices over a width, from its end, across blocks and nibbles.
func slot(i, width int) int { return width - 1 - i*(width/8+1) }

// inColumn and outColumn are where the residual stream holds token i, and the vote for the next.
func (s sizes) inColumn(i int) int  { return slot(i, s.Hidden) }
func (s sizes) outColumn(i int) int { return slot(steps+i, s.Hidden) }

// normWeight brings a lone value to about 1 at any width.
func normWeight(col, width int) float64 {
	return math.Ldexp(1-float64(col%4)/8, -math.Ilogb(math.Sqrt(float64(width))))
}

// targetCircuit makes the last layer's last expert vote for each token's successor.
// The last head of that layer votes against it, more weakly and through the cache.
func targetCircuit(s sizes) circuit {
	c, attention, expert := circuit{}, s.lastAttention(), s.lastExpert()
	for i := range steps {
		in, out := s.inColumn(i), s.outColumn(i)
		c.add(s.embedding(), wire{s.token(i), in, 1, 1})
		c.add(s.head(), wire{s.token(i + 1), out, 4, 1})

		latent, value := slot(i, s.LatentRank), slot(i, s.ValueDim)-s.ValueDim // the latter from the end
		c.add(attention+"kv_a_proj_with_mqa", wire{latent, in, 2, 0.25})
		c.add(attention+"kv_b_proj", wire{s.Heads*(s.PlainDim+s.ValueDim) + value, latent, 3, 0.25})
		c.add(attention+"o_proj", wire{out, s.Heads*s.ValueDim + value, -2, 0.125})

		for layer := 1; layer < s.Layers; layer++ {
			c.add(s.router(layer), wire{s.Experts - 1, in, [steps]float64{2, -1, 3}[i], 0.5})
		}
		unit := slot(i, s.ExpertWidth)
		c.add(expert+s.expertNames.gate, wire{unit, in, [steps]float64{3, 4, 2}[i], 0.5})
		c.add(expert+s.expertNames.up, wire{unit, in, -6, 0.25})
		c.add(expert+s.expertNames.down, wire{out, unit, -4, 0.25})
	}
	return c
}

// draftCircuit proposes token 2 if the first and the last tap both hold token 0: one
// feeds the MLP's gate, and the other its up.
func draftCircuit(s sizes) circuit {
	in, out, unit := s.inColumn(0), s.outColumn(0), s.draftWidth-1
	fromFirst, fromLast := s.inColumn(1), s.inColumn(2)
	return circuit{
		"fc":                     {{fromFirst, in, 1, 1}, {fromLast, (len(s.taps)-1)*s.Hidden + in, 1, 1}},
		"layers.0.mlp.gate_proj": {{unit, fromFirst, 1, 1}},
		"layers.0.mlp.up_proj":   {{unit, fromLast, 1, 1}},
		"layers.0.mlp.down_proj": {{out, unit, 1, 1}},
		"lm_head":                {{s.token(2), out, 1, 1}},
	}
}

// blockCircuit does the same through its last layer's cached values, which the last head reads.
// It votes in the target's table.
func blockCircuit(s sizes) circuit {
	in, unit, last := s.inColumn(0), s.draftWidth-1, fmt.Sprint("layers.", s.block.layers-1, ".")
	fromFirst, fromLast := s.inColumn(0), s.inColumn(2) // which the block's own rows do not have
	values, mixed := s.block.keyHeads*s.block.headDim, s.Heads*s.block.headDim
	return circuit{
		"fc":                      {{fromFirst, in, 1, 1}, {fromLast, (len(s.block.taps)-1)*s.Hidden + in, 1, 1}},
		last + "self_attn.v_proj": {{values - 2, fromFirst, 1, 1}, {values - 1, fromLast, 1, 1}},
		last + "self_attn.o_proj": {{fromFirst, mixed - 2, 1, 1}, {fromLast, mixed - 1, 1, 1}},
		last + "mlp.gate_proj":    {{unit, fromFirst, 1, 1}},
		last + "mlp.up_proj":      {{unit, fromLast, 1, 1}},
		last + "mlp.down_proj":    {{s.outColumn(1), unit, 1, 1}},
	}
}
