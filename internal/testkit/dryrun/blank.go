package dryrun

import (
	"testing"

	"github.com/eaglet/eaglet/quant"
)

// BlankK2 writes Kimi K2 and its draft for a test that needs only their shapes. The experts, in Int4 or NVFP4, have
// no planted weights. Every size that ranks share is divided by divisor. With 4, for example, each of two ranks has
// the shapes that one of eight would have.
func BlankK2(t testing.TB, experts quant.Format, divisor int) (model, draft string) {
	r, s := map[quant.Format]row{quant.Int4: rows[0], quant.NVFP4: rows[2]}[experts], fullSize
	for _, size := range []*int{&s.Vocabulary, &s.Heads, &s.DenseWidth, &s.ExpertWidth, &s.draftWidth} {
		*size /= divisor
	}
	r.storage.experts = blank(r.storage.experts)
	return r.write(t, s, resizedConfigs(t, r, s))
}

// BlankBlock writes a block draft for the whole of Kimi K2.
func BlankBlock(t testing.TB, kind BlockKind) (draft string) {
	return fullSize.writeBlock(t, kind, fullSize.blockConfig(kind))
}

// BlankLinear writes Kimi-Linear in the same way, with its experts in Int4.
func BlankLinear(t testing.TB) (model string) {
	return fullLinear.write(t, blank(asLibraryInt4), fullLinear.config(t))
}

// BlankQwen35 writes Qwen3.5-122B, with its MTP layer, in BF16.
func BlankQwen35(t testing.TB) (model string) { return newQwenLayout(t, fullQwenConfig(t)).write(t) }

// BlankK3 writes the whole of Kimi K3, and its EAGLE head.
func BlankK3(t testing.TB) (model, draft string) { return fullK3.write(t, fullK3.config(t)) }

func blank(store format) format {
	return func(l linear) []tensor {
		l.wires, l.idle = nil, true
		return store(l)
	}
}
