package dryrun

// These are the same in every layer. Their periods divide no head or rank's share.
func qwenTap(index int) float64      { return float64(index%7)/4 + 0.25 }
func qwenLogRate(head int) float64   { return float64(head%5)/2 - 2 }
func qwenDecayBias(head int) float64 { return float64(head%7)/4 - 0.5 }

func (s qwenSizes) token(i int) int { return s.Vocabulary - 1 - i }

// lastOf returns the prefix of the last layer of a kind.
func (s qwenSizes) lastOf(kind string) (prefix string) {
	for i := range s.Layers {
		if s.LayerTypes[i] == kind {
			prefix = s.layerPrefix(i)
		}
	}
	return prefix
}

// qwenCircuit makes the last layer's last expert and its shared one vote for each token's successor. The last
// heads of the last layers of both kinds move that vote. The MTP layer proposes token 2 if it is given
// token 1 and the state of token 0: one feeds its shared expert's gate, and the other its up.
func qwenCircuit(s qwenSizes) circuit {
	c, delta, attention, mlp := circuit{}, s.lastOf(qwenLinear)+"linear_attn.", s.lastOf(qwenFull)+"self_attn.", s.layerPrefix(s.Layers-1)+"mlp."
	in, out := func(i int) int { return slot(i, s.Hidden) }, func(i int) int { return slot(steps+i, s.Hidden) }
	for i := range steps {
		c.add(qwenEmbedding, wire{s.token(i), in(i), 1, 1})
		c.add("lm_head", wire{s.token(i + 1), out(i), 4, 1})

		for j := range steps { // these count from the end of the queries, the keys and the values
			key, value := slot(j, s.DeltaKeyDim)-s.DeltaKeyDim, slot(j, s.DeltaDim)-s.DeltaDim
			c.add(delta+"in_proj_qkv", wire{s.deltaKeys() + key, in(i), float64(1 + (i+2*j)%5), 0.25})
			c.add(delta+"in_proj_qkv", wire{2*s.deltaKeys() + key, in(i), float64(1 + (2*i+2*j+1)%5), 0.25})
			c.add(delta+"in_proj_qkv", wire{s.deltaChannels() + value, in(i), [steps]float64{3, -1, 1}[(steps+j-i)%steps], 0.5})
		}
		value := slot(i, s.DeltaDim) - s.DeltaDim + s.deltaValues()
		c.add(delta+"in_proj_a", wire{s.DeltaHeads - 1, in(i), float64(i + 1), 4})
		c.add(delta+"in_proj_b", wire{s.DeltaHeads - 1, in(i), float64(2*i - 1), 0.5})
		c.add(delta+"in_proj_z", wire{value, in(i), 3, 0.25})
		c.add(delta+"out_proj", wire{out(i), value, 1, 0.25})

		value = slot(i, s.HeadDim) - s.HeadDim
		c.add(attention+"v_proj", wire{s.KeyHeads*s.HeadDim + value, in(i), 3, 0.25})
		c.add(attention+"q_proj", wire{2*s.Heads*s.HeadDim + value, in(i), 3, 0.25})
		c.add(attention+"o_proj", wire{out(i), s.Heads*s.HeadDim + value, -1, 0.125})

		unit, shared := slot(i, s.ExpertWidth), slot(i, s.SharedWidth)
		c.add(mlp+"gate", wire{s.Experts - 1, in(i), float64(i + 1), 0.5})
		c.add(mlp+"experts.gate_up_proj", wire{unit, in(i), 3, 0.5})
		c.add(mlp+"experts.gate_up_proj", wire{s.ExpertWidth + unit, in(i), -3, 0.25})
		c.add(mlp+"experts.down_proj", wire{out(i), unit, -1, 0.5})
		c.add(mlp+"shared_expert.gate_proj", wire{shared, in(i), 1, 1})
		c.add(mlp+"shared_expert.up_proj", wire{shared, in(i), 1, 0.5})
		c.add(mlp+"shared_expert.down_proj", wire{out(i), shared, 1, 0.25})
		c.add(mlp+"shared_expert_gate", wire{0, in(i), float64(2*i - 1), 0.5})
	}
	c["mtp.fc"] = wires{{in(1), in(1), 1, 1}, {in(0), s.Hidden + in(0), 1, 1}}
	c.add(qwenMTP+"mlp.shared_expert.gate_proj", wire{s.SharedWidth - 1, in(1), 1, 1})
	c.add(qwenMTP+"mlp.shared_expert.up_proj", wire{s.SharedWidth - 1, in(0), 1, 1})
	c.add(qwenMTP+"mlp.shared_expert.down_proj", wire{out(1), s.SharedWidth - 1, 1, 1})
	return c
}
