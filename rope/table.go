package rope

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
)

// A Pairing says which two values of a head turn together. No config key gives
// it; it belongs to the architecture.
type Pairing int

const (
	// Halves pairs value i with i + dim/2, as Llama and Qwen do.
	Halves Pairing = iota
	// Adjacent pairs values 2i and 2i+1, as latent attention does.
	Adjacent
)

// Table returns the embedding for heads of dim rotated values.
func (c Config) Table(dim int, pairing Pairing) (backend.RotaryTable, error) {
	const maxDim = 1 << 16
	if dim <= 0 || dim > maxDim || dim%2 != 0 {
		return backend.RotaryTable{}, fmt.Errorf("the rotary dimension is %d; it must be even, from 2 to %d", dim, maxDim)
	}
	if pairing != Halves && pairing != Adjacent {
		return backend.RotaryTable{}, fmt.Errorf("the pairing is %d; it must be Halves or Adjacent", pairing)
	}
	if c.Kind == "" && cmp.Or(c.Factor, 1) != 1 {
		return backend.RotaryTable{}, fmt.Errorf("a factor of %v needs a Kind (rope_type) that says how to apply it", c.Factor)
	}
	if err := c.check(); err != nil {
		return backend.RotaryTable{}, err
	}
	c.Theta = cmp.Or(c.Theta, 10000)
	table := backend.RotaryTable{Frequencies: make([]float32, dim/2), Scale: float32(c.scale()), Adjacent: pairing == Adjacent}
	for i := range table.Frequencies {
		// Models were trained with these roundings, which grow with the position.
		frequency := float64(1 / float32(math.Pow(c.Theta, float64(float32(2*i)/float32(dim)))))
		if share := c.stretchedShare(i, dim, frequency); share > 0 {
			frequency = frequency*(1-share) + frequency/c.Factor*share
		}
		table.Frequencies[i] = float32(frequency)
	}
	return table, nil
}

// stretchedShare is 0 for a pair that keeps its frequency, and 1 for one slowed by the whole factor.
func (c Config) stretchedShare(pair, dim int, frequency float64) float64 {
	switch c.Kind {
	case Linear:
		return 1
	case Llama3:
		turns := c.OriginalContext * frequency / (2 * math.Pi)
		return 1 - ramp(turns, c.LowFrequencyFactor, c.HighFrequencyFactor)
	case YaRN:
		pairThatTurns := func(turns float64) float64 {
			return float64(dim) * math.Log(c.OriginalContext/(2*math.Pi*turns)) / (2 * math.Log(c.Theta))
		}
		low, high := pairThatTurns(cmp.Or(c.BetaFast, 32)), pairThatTurns(cmp.Or(c.BetaSlow, 1))
		if !c.Untruncated {
			low, high = math.Floor(low), math.Ceil(high)
		}
		return ramp(float64(pair), max(low, 0), min(high, float64(dim-1)))
	}
	return 0
}

func ramp(x, low, high float64) float64 {
	if low == high {
		high += 0.001
	}
	return min(max((x-low)/(high-low), 0), 1)
}

func (c Config) scale() float64 {
	switch {
	case c.Kind != YaRN:
		return 1
	case c.AttentionFactor != 0:
		return c.AttentionFactor
	case c.MScale != 0 && c.MScaleAllDim != 0:
		return c.magnitude(c.MScale) / c.magnitude(c.MScaleAllDim)
	}
	return c.magnitude(1)
}

// SoftmaxFactor is what latent attention multiplies its scores by, besides the
// usual 1/sqrt(dim). It is 1 unless mscale_all_dim is set.
func (c Config) SoftmaxFactor() float64 {
	m := c.magnitude(c.MScaleAllDim)
	return m * m
}

func (c Config) magnitude(weight float64) float64 { return 0.1*weight*math.Log(max(c.Factor, 1)) + 1 }
