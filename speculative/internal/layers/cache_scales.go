package layers

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/quant"
)

// Checkpoints that were calibrated for an FP8 cache name its scales so, under
// self_attn. Latent attention has no k_proj, but may still have such names.
var (
	keyScaleNames   = []string{"k_proj.k_scale", "k_scale", "k_proj.output_scale", "kv_scale"}
	valueScaleNames = []string{"v_proj.v_scale", "v_scale", "v_proj.output_scale", "kv_scale"}
	// These are for attention in FP8 arithmetic, which no backend uses.
	idleScaleNames = []string{"q_scale", "q_proj.output_scale", "prob_scale", "prob_output_scale"}
)

// cacheScales returns 0 for a scale that is absent or not needed.
func (s *Stack) cacheScales(prefix string) (keys, values float32) {
	s.cacheScale(prefix, idleScaleNames, false)
	needed := s.cacheType == quant.FP8 && !s.weights.HeadersOnly()
	return s.cacheScale(prefix, keyScaleNames, needed), s.cacheScale(prefix, valueScaleNames, needed)
}

func (s *Stack) cacheScale(prefix string, names []string, needed bool) (scale float32) {
	w := s.weights
	for _, name := range names {
		if name = prefix + name; !w.Has(name) {
			continue
		}
		t := w.Tensor(name, w.Shape(name)...)
		if !needed {
			continue
		}
		t.Shape = []int{1}
		m, err := quant.FromTensor(t)
		values, wrong := m.Floats()
		if err != nil || wrong != nil || !(values[0] > 0 && values[0] <= math.MaxFloat32) {
			w.Fail(fmt.Errorf("tensor %s is not one positive number, which an fp8 cache needs", name))
			return 0
		}
		scale = cmp.Or(scale, values[0])
	}
	return scale
}
