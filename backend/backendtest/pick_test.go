package backendtest

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/shape"
	"github.com/eaglet/eaglet/speculative"
)

// A hostPicker picks by package speculative, which defines the rule.
type hostPicker struct {
	backend.Backend
	// spoil, if set, plants a defect in each row.
	spoil func(l *sampler)
}

func (h hostPicker) Pick(dst, logits tensor, tokens backend.Weight, rules []backend.PickRule) {
	if h.pick(dst, logits, tokens, rules) != nil {
		h.Copy(tensor{}, tensor{})
	}
}

func (h hostPicker) pick(dst, logits tensor, tokens backend.Weight, rules []backend.PickRule) error {
	if logits.Rows != len(rules) || logits.Cols < 1 || dst.Cols != 1 {
		return errors.New("wrong shapes")
	}
	rows, ids := filled(logits.Rows, logits.Cols, 0), make([]float32, logits.Cols)
	for col := range ids {
		ids[col] = float32(col)
	}
	err := h.Read(context.Background(), logits, rows.values)
	if err == nil && tokens != nil {
		vector := h.Alloc(1, len(ids))
		defer h.Free(vector)
		h.Embed(vector, tokens, []int{0})
		err = errors.Join(h.Read(context.Background(), vector, ids), shape.Check("tokens", tokens, 1, len(ids)))
	}
	picks := make([]float32, len(rules))
	for i := 0; i < len(rules) && err == nil; i++ {
		l := sampler{PickRule: rules[i], logits: rows.row(i)}
		for _, id := range ids {
			l.tokens = append(l.tokens, int(id))
		}
		if h.spoil != nil {
			h.spoil(&l)
		}
		var token int
		token, err = pickOnHost(l)
		picks[i] = float32(token)
	}
	h.Write(dst, picks)
	return err
}

// pickOnHost puts each logit at its token's place. Moving the key by the first token's
// share of the hash spares the row the places before that.
func pickOnHost(l sampler) (int, error) {
	rule, first := speculative.PickRule(l.PickRule), slices.Min(l.tokens)
	rule.Key += uint64(first) * 0x9e3779b97f4a7c15
	row := l.logits
	if rule.Temperature != 0 {
		row = slices.Repeat([]float32{banned}, slices.Max(l.tokens)-first+1)
		for col, token := range l.tokens {
			row[token-first] = l.logits[col]
		}
	}
	switch place, err := rule.Pick(row); {
	case errors.Is(err, speculative.ErrNotFinite):
		return -1, nil
	case rule.Temperature == 0:
		return l.tokens[place], err
	default:
		return first + place, err
	}
}

func TestTheHostsPicksPass(t *testing.T) {
	require.NoError(t, Check(t.Context(), hostPicker{Backend: correct(t)}, Options{Only: "Pick"}))
}

func TestCheckCatchesWrongPicks(t *testing.T) {
	eachLogit := func(change func(col int, logit float32) float32) func(*sampler) {
		return func(l *sampler) {
			for col, logit := range l.logits {
				l.logits[col] = change(col, logit)
			}
		}
	}
	largeK := func(more int) func(*sampler) {
		return func(l *sampler) {
			if l.TopK == 1000 {
				l.TopK += more
			}
		}
	}
	for _, test := range []struct {
		name, part string
		spoil      func(*sampler)
	}{
		{"top-k keeps one more", "Pick/1031", largeK(1)},
		{"top-k keeps one less", "Pick/1031", largeK(-1)},
		{"top-p is a little low", "Pick/300", func(l *sampler) { l.TopP *= 0.99 }},
		{"top-k turns top-p off", "Pick/300", func(l *sampler) {
			if l.TopK > 0 {
				l.TopP = 0
			}
		}},
		{"min-p is a little low", "Pick/300", func(l *sampler) { l.MinP *= 0.99 }},
		{"the key has 32 bits", "Pick/2 ", func(l *sampler) { l.Key = uint64(uint32(l.Key)) }},
		{"the temperature is a little high", "Pick/1031", func(l *sampler) { l.Temperature *= 1.1 }},
		{"tokens have 16 bits", "Pick/1 ", func(l *sampler) { l.tokens[0] &= 0xffff }},
		{"ties are split", "Pick/65", eachLogit(func(col int, logit float32) float32 { return logit - float32(col)*1e-7 })},
		{"negative zero is less", "Pick/65", eachLogit(func(_ int, logit float32) float32 {
			if logit == 0 && math.Signbit(float64(logit)) {
				return -math.SmallestNonzeroFloat32
			}
			return logit
		})},
		{"greedy takes the last", "Pick/7 ", func(l *sampler) {
			slices.Reverse(l.logits)
			slices.Reverse(l.tokens)
		}},
		{"NaN is skipped", "Pick/not finite", func(l *sampler) { zeroNaN(l.logits) }},
		{"infinity wins", "Pick/not finite", eachLogit(func(_ int, logit float32) float32 { return min(logit, math.MaxFloat32) })},
		{"a ban is finite", "Pick/not finite", eachLogit(func(_ int, logit float32) float32 { return max(logit, -math.MaxFloat32) })},
		{"a negative temperature is greedy", "misuse/Pick", func(l *sampler) { l.Temperature = max(l.Temperature, 0) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			complaint := wrongValue
			if test.part == "misuse/Pick" {
				complaint = "no fault was reported"
			}
			require.ErrorContains(t, checkOnly(t, hostPicker{correct(t), test.spoil}, test.part, false), complaint)
		})
	}
}
