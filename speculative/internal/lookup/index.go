// Package lookup guesses an output's next tokens by copying from a text: the request's prediction, its own text, or
// the outputs of earlier requests.
//
// Package draft has a different index of a request's own text, a suffix automaton. That one finds the single longest
// match, even of one token, but takes far more memory and cannot forget old text. This one lists several places for a
// match, so that a cursor can prefer the one nearest to where it last copied.
package lookup

import (
	"iter"
	"math/bits"
)

const (
	// gram is the number of tokens that are hashed to find a place.
	gram = 3
	// mostPlaces is how many of a gram's occurrences are tried, so that the work does not grow with the text.
	mostPlaces = 48
	// boundary ends each text of an index. It equals no token.
	boundary = -1
)

// An Index holds texts, and finds where a few tokens occur in them. A place is the position just after an occurrence.
type Index struct {
	tokens []int32
	// The places are in hash chains: latest has one for each hash, and earlier the one before each place. 0 ends a chain.
	latest, earlier []int32
}

// Add appends a text.
func (x *Index) Add(text []int) {
	start := len(x.tokens)
	for _, token := range text {
		x.tokens = append(x.tokens, int32(token))
	}
	if x.tokens = append(x.tokens, boundary); len(x.tokens) > len(x.latest) {
		x.rebuild()
	} else {
		x.link(start + 1)
	}
}

// extend appends tokens to the last text.
func (x *Index) extend(tokens []int) {
	x.tokens = x.tokens[:len(x.tokens)-1]
	x.Add(tokens)
}

// keepLast drops all but the last count tokens, and frees their memory.
func (x *Index) keepLast(count int) {
	x.tokens = append([]int32(nil), x.tokens[len(x.tokens)-count:]...)
	x.rebuild()
}

func (x *Index) rebuild() {
	size := 1 << bits.Len(uint(len(x.tokens)))
	x.latest, x.earlier = make([]int32, size), make([]int32, size)
	x.link(0)
}

// link adds the places from the given one on to their chains.
func (x *Index) link(from int) {
	for place := max(from, gram); place < len(x.tokens); place++ {
		latest := &x.latest[hash(x.tokens[place-gram:place], len(x.latest))]
		x.earlier[place], *latest = *latest, int32(place)
	}
}

func hash[T int | int32](tokens []T, size int) int {
	var h uint64
	for _, token := range tokens {
		h = (h + uint64(token)) * 0x9e3779b97f4a7c15
	}
	return int(h >> 33 & uint64(size-1))
}

// places yields the latest places whose preceding gram has the same hash as the end of text.
func (x *Index) places(text []int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if len(text) < gram {
			return
		}
		place := x.latest[hash(text[len(text)-gram:], len(x.latest))]
		for tried := 0; place != 0 && tried < mostPlaces && yield(int(place)); tried++ {
			place = x.earlier[place]
		}
	}
}

// match counts the tokens before a place that equal the text's last ones, up to a limit.
func (x *Index) match(text []int, place, limit int) (count int) {
	for limit = min(limit, place, len(text)); count < limit && int(x.tokens[place-1-count]) == text[len(text)-1-count]; {
		count++
	}
	return count
}

// token returns the token at a place, which may be outside the texts.
func (x *Index) token(place int) int {
	if place < 0 || place >= len(x.tokens) {
		return boundary
	}
	return int(x.tokens[place])
}
