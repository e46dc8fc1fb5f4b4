package gpu

import (
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// Pick implements [backend.Picker].
func (b *Backend) Pick(dst, logits backend.Tensor, tokens backend.Weight, rules []backend.PickRule) {
	const mostCols = 1 << 24 // keeps tokens exact as float32
	d, l := b.view(dst), b.view(logits)
	ids := b.optionalVectors(tokens, 1, l.cols)
	b.require(d.rows == l.rows && d.cols == 1 && len(rules) == l.rows && l.cols <= mostCols, "in Pick, the rules or the shapes do not fit")
	converted := make([]kernels.PickRule, len(rules))
	for i, r := range rules {
		b.require(r.Temperature >= 0 && r.Temperature <= math.MaxFloat32 && r.TopK >= 0 && r.TopP >= 0 && r.TopP <= 1 && r.MinP >= 0 && r.MinP <= 1,
			"in Pick, a rule is out of range")
		rule := kernels.PickRule{Key: r.Key, Temperature: r.Temperature, Drop: float32(math.Inf(1))}
		if r.TopK < l.cols {
			rule.TopK = int32(r.TopK)
		}
		if r.TopP > 0 && r.TopP < 1 {
			rule.TopP = max(float32(r.TopP), math.SmallestNonzeroFloat32)
		}
		if r.MinP > 0 {
			rule.Drop = -float32(r.Temperature * math.Log(r.MinP))
		}
		converted[i] = rule
	}
	if sent, ok := sendAlone(b, converted); ok {
		launch(b, kernels.Pick, b.ranking(l), kernels.PickArgs{Dst: d.View, Logits: l.View, Tokens: ids, Rules: sent, Cols: int32(l.cols)})
	}
}
