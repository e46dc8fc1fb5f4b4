package speculative_test

import (
	"math"

	"github.com/eaglet/eaglet/speculative"
)

// fixedLength allows so many tokens other than the end token, and then only that.
type fixedLength struct{ left, end int }

func (m *fixedLength) allows(token int) bool { return (token == m.end) == (m.left == 0) }

func (m *fixedLength) Apply(bias []float32) error {
	for token := range bias {
		if !m.allows(token) {
			bias[token] = float32(math.Inf(-1))
		}
	}
	return nil
}

func (m *fixedLength) Accept(token int) bool {
	if !m.allows(token) {
		return false
	}
	m.left--
	return true
}

func (m *fixedLength) Rewind(count int) { m.left += count }

// The target counts, and would end at 9 after two tokens. With that banned, all others
// tie and the lowest wins. After four tokens, the mask allows only the end.
func ExampleMask() {
	runCounter(speculative.Options{}, speculative.Request{Prompt: []int{6}, EndTokens: []int{9}, Mask: &fixedLength{left: 4, end: 9}})
	// Output: 7 8 0 1 9 stop
}
