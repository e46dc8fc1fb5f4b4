package nn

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
func (m Module) cacheScales() (keys, values float32) {
	m.cacheScale(idleScaleNames, false)
	needed := m.model.Cache.Format == quant.FP8 && !m.model.Placement.Dry()
	return m.cacheScale(keyScaleNames, needed), m.cacheScale(valueScaleNames, needed)
}

func (m Module) cacheScale(names []string, needed bool) (scale float32) {
	w := m.model
	for _, name := range names {
		if name = m.prefix + name; !w.Has(name) {
			continue
		}
		t := w.Tensor(name, w.Shape(name)...)
		if !needed {
			continue
		}
		t.Shape = []int{1}
		stored, err := quant.FromTensor(t)
		values, wrong := stored.Floats()
		if err != nil || wrong != nil || !(values[0] > 0 && values[0] <= math.MaxFloat32) {
			w.Fail(fmt.Errorf("tensor %s is not one positive number, which an fp8 cache needs", name))
			return 0
		}
		scale = cmp.Or(scale, values[0])
	}
	return scale
}
