package dryrun

import (
	"testing"

	"github.com/eaglet/eaglet/quant"
)

// HollowK2 writes Kimi K2 and its draft for a test that computes nothing, so its experts, in Int4
// or NVFP4, are holes throughout. All that ranks share out is divided by divisor: with 4, each
// of two ranks has the shapes of one among eight.
func HollowK2(t testing.TB, experts quant.Format, divisor int) (model, draft string) {
	r, s := map[quant.Format]row{quant.Int4: rows[0], quant.NVFP4: rows[2]}[experts], fullSize
	for _, size := range []*int{&s.Vocabulary, &s.Heads, &s.DenseWidth, &s.ExpertWidth, &s.draftWidth} {
		*size /= divisor
	}
	r.storage.experts = hollow(r.storage.experts)
	return r.write(t, s, resizedConfigs(t, r, s))
}

// HollowBlock writes a block draft for the whole of Kimi K2.
func HollowBlock(t testing.TB, kind BlockKind) (draft string) {
	return fullSize.writeBlock(t, kind, fullSize.blockConfig(kind))
}

// HollowLinear writes Kimi-Linear in the same way, with its experts in Int4.
func HollowLinear(t testing.TB) (model string) {
	return fullLinear.write(t, hollow(asLibraryInt4), fullLinear.config(t))
}

// HollowQwen35 writes Qwen3.5-122B, with its MTP layer, in BF16.
func HollowQwen35(t testing.TB) (model string) { return newQwenLayout(t, fullQwenConfig(t)).write(t) }

// HollowK3 writes the whole of Kimi K3, and its EAGLE head.
func HollowK3(t testing.TB) (model, draft string) { return fullK3.write(t, fullK3.config(t)) }

func hollow(store format) format {
	return func(l linear) []tensor {
		l.wires, l.idle = nil, true
		return store(l)
	}
}
