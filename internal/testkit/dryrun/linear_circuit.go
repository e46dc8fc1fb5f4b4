package dryrun

// convolved names the inputs of KDA that pass through a window.
var convolved = [...]string{"q", "k", "v"}

func (s linearSizes) lastDelta() string { return s.layerPrefix(s.Layers-2) + "self_attn." }

// linearCircuit is [targetCircuit], but the tokens' successors form a cycle. The first and last
// heads of the last KDA layer, which different ranks hold, move all those tokens' logits alike.
func linearCircuit(s linearSizes) circuit {
	c, delta, common := targetCircuit(s.sizes), s.lastDelta(), slot(2*steps, s.Hidden)
	c[s.head()][steps-1].row = s.token(0)
	for i := range steps {
		in, low := s.inColumn(i), slot(i, s.deltaDim)
		c.add(s.head(), wire{s.token(i), common, 2, 1})
		c.add(delta+"f_a_proj", wire{low, in, 1, 1})
		c.add(delta+"g_a_proj", wire{low, in, -1, 1})
		for n, head := range []int{0, s.deltaHeads - 1} {
			c.add(delta+"b_proj", wire{head, in, float64(2*i - n - 1), 0.5})
			c.add(delta+"o_proj", wire{common, head*s.deltaDim + low, [steps]float64{3, -2, 1}[(i+n)%steps], 0.125})
			for j := range steps {
				channel := head*s.deltaDim + slot(j, s.deltaDim)
				for m, name := range []string{"q_proj", "k_proj", "v_proj"} {
					c.add(delta+name, wire{channel, in, float64(1 + (i*(m+1)+2*j+n+m)%5), 0.5})
				}
				c.add(delta+"f_b_proj", wire{channel, low, float64((i+j+n)%3 - 1), 1})
				c.add(delta+"g_b_proj", wire{channel, low, float64((2*i+j+n)%3 - 1), 0.5})
			}
		}
	}
	return c
}

// deltaVectors are what a KDA layer has beside matrices and norms.
type deltaVectors struct {
	taps             [len(convolved)][]float64
	logRates, biases []float64
}

// plantedVectors are the same in every layer. Their periods divide no head or rank's share.
func plantedVectors(s linearSizes) (v deltaVectors) {
	for head := range s.deltaHeads {
		v.logRates = append(v.logRates, float64(head%5)/2-2)
	}
	for channel := range s.deltaWidth() {
		v.biases = append(v.biases, float64(channel%7)/4-1.5)
		for input := range v.taps {
			for tap := range taps {
				v.taps[input] = append(v.taps[input], float64((channel+3*tap+2*input)%7)/4-0.375)
			}
		}
	}
	return v
}
