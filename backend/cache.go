package backend

import (
	"fmt"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

// PageSize is the number of tokens in a page of a cache.
const PageSize = 32

// maxTokenValues keeps sizes from overflowing.
const maxTokenValues = 1 << 30

// A Cache holds the keys and values of many sequences, in numbered pages.
type Cache interface{ Resource }

// A CacheLayout gives the sizes of a [Cache].
type CacheLayout struct {
	// Pages bounds the page numbers. A backend may claim memory only for those in use.
	Pages, Layers int
	// Each token has Heads keys of KeyDim values, and as many values of ValueDim.
	Heads, KeyDim, ValueDim int
	// Latent makes a value the first ValueDim of its key, as in latent attention.
	Latent bool
	// Format is F32, F16, BF16 or FP8. New keys and values are rounded to it, as by
	// [quant.Encode], before any use.
	Format quant.Format
	// Arithmetic says whether Attend may round what it multiplies.
	Arithmetic Arithmetic
}

// Check returns why no backend could make such a cache, or nil.
func (l CacheLayout) Check() error {
	if l.Format.FloatBytes() == 0 || l.Format == quant.E8M0 {
		return fault.Unsupported("cache type %q; the choices are f32, f16, bf16 and fp8", l.Format)
	}
	if min(l.Pages, l.Layers, l.Heads, l.KeyDim, l.ValueDim) <= 0 || l.Latent && l.ValueDim > l.KeyDim {
		return fmt.Errorf("impossible cache layout %+v", l)
	}
	if float64(l.Layers)*float64(l.Heads)*(float64(l.KeyDim)+float64(l.ValueDim)) > maxTokenValues {
		return fmt.Errorf("the cache layout %+v has more than %d values for each token", l, maxTokenValues)
	}
	return l.Arithmetic.Check()
}

// TokenBytes returns the size of one token's keys and values in all layers.
func (l CacheLayout) TokenBytes() int {
	values := l.KeyDim
	if !l.Latent {
		values += l.ValueDim
	}
	return l.Layers * l.Heads * values * l.Format.FloatBytes()
}

// A Move copies the token at one slot to another. Slot i of page p is p·[PageSize] + i.
type Move struct{ From, To int }

// A Batch lists the sequences in one pass. Their new tokens are the rows of the
// pass, one sequence after another.
type Batch []Sequence

// A Sequence says where one text lies in a cache. Its Committed tokens come first. Then come its
// tentative ones, which may still be rejected, in the order of Parents.
type Sequence struct {
	// Pages holds the text, [PageSize] tokens to each.
	Pages     []int
	Committed int
	// Parents gives each tentative token's parent: an earlier one, or -1 for the
	// end of the committed tokens. A token sees those, its ancestors and itself,
	// and its position is the number of the others that it sees. A prompt of
	// three tokens has the parents -1, 0 and 1.
	Parents []int
	// New is how many tentative tokens, counted from the last, this pass adds.
	New int
}

// Slot returns the slot of the sequence's token i, counting committed and tentative tokens.
func (s Sequence) Slot(i int) int { return s.Pages[i/PageSize]*PageSize + i%PageSize }

// Check returns why the batch cannot be planned, or nil.
func (b Batch) Check() error {
	for n, s := range b {
		if s.Committed < 0 || s.New < 0 || s.New > len(s.Parents) || s.Committed > len(s.Pages)*PageSize-len(s.Parents) {
			return fmt.Errorf("sequence %d has %d committed, %d tentative and %d new tokens in %d pages; the new ones must be among its Parents, and all must fit its Pages",
				n, s.Committed, len(s.Parents), s.New, len(s.Pages))
		}
		for i, parent := range s.Parents {
			if parent < -1 || parent >= i {
				return fmt.Errorf("in sequence %d, tentative token %d has parent %d, which is not before it", n, i, parent)
			}
		}
	}
	return nil
}

// A Plan is a [Batch] on a backend.
type Plan interface{ Resource }

// A CacheLayer names the part of a cache that one attention layer uses in one pass.
type CacheLayer struct {
	Cache Cache
	Layer int
	Plan  Plan
	// An FP8 cache holds keys and values divided by these; 0 means 1. A latent cache
	// has only the first. Other formats ignore both.
	KeyScale, ValueScale float32
}
