package expr

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
	"sort"
	"unicode/utf8"
)

// A Class is a set of characters, as ranges in order that do not touch.
type Class []Range

// A Range is the characters from First to Last.
type Range struct{ First, Last rune }

var (
	allChars = Class{{0, 0xD7FF}, {0xE000, utf8.MaxRune}}
	nonASCII = Class{{utf8.RuneSelf, 0xD7FF}, {0xE000, utf8.MaxRune}}
	// unescapedBytes begin the characters that a JSON string may have as they are.
	unescapedBytes = NewClass(' ', '!', '#', '[', ']', utf8.MaxRune).firstBytes()
)

// NewClass takes ranges as [Chars] does.
func NewClass(pairs ...rune) Class {
	ranges := make(Class, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		ranges = append(ranges, Range{pair[0], pair[1]})
	}
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	class := ranges[:0]
	for _, r := range ranges {
		class = class.extend(r)
	}
	return class.and(allChars)
}

// extend adds a range that begins no earlier than the last does.
func (c Class) extend(r Range) Class {
	if last := len(c) - 1; last >= 0 && r.First-1 <= c[last].Last {
		c[last].Last = max(c[last].Last, r.Last)
		return c
	}
	return append(c, r)
}

// Has reports whether char is in the class.
func (c Class) Has(char rune) bool {
	i := sort.Search(len(c), func(i int) bool { return c[i].Last >= char })
	return i < len(c) && c[i].First <= char
}

func (c Class) and(other Class) (both Class) {
	for len(c) > 0 && len(other) > 0 {
		if r := (Range{max(c[0].First, other[0].First), min(c[0].Last, other[0].Last)}); r.First <= r.Last {
			both = append(both, r)
		}
		if c[0].Last < other[0].Last {
			c = c[1:]
		} else {
			other = other[1:]
		}
	}
	return both
}

// shared counts the characters that are in both classes.
func (c Class) shared(other Class) (count int) {
	for _, r := range c.and(other) {
		count += int(r.Last-r.First) + 1
	}
	return count
}

func (c Class) key() (key Key) {
	for _, r := range c {
		key = hash(kindChars, key, Key{uint64(r.First), uint64(r.Last)})
	}
	return key
}

// firstBytes returns the bytes that its characters begin with in UTF-8.
func (c Class) firstBytes() (set ByteSet) {
	for _, r := range c {
		set = set.or(byteRange(firstByte(r.First), firstByte(r.Last)))
	}
	return set.minus(byteRange(0x80, 0xC1))
}

func firstByte(char rune) byte {
	var encoded [utf8.UTFMax]byte
	utf8.EncodeRune(encoded[:], char)
	return encoded[0]
}

// A ByteSet is a set of bytes.
type ByteSet [4]uint64

var allBytes = byteRange(0, 255)

func byteRange(first, last byte) (set ByteSet) {
	for word := int(first) / 64; word <= int(last)/64; word++ {
		from, to := max(int(first)-word*64, 0), min(int(last)-word*64, 63)
		set[word] = ^uint64(0) << from & (^uint64(0) >> (63 - to))
	}
	return set
}

// Add puts b in the set.
func (s *ByteSet) Add(b byte) { s[b/64] |= 1 << (b % 64) }

// Len counts the bytes.
func (s ByteSet) Len() (count int) {
	for _, word := range s {
		count += bits.OnesCount64(word)
	}
	return count
}

// Has reports whether b is in the set.
func (s *ByteSet) Has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }

// All gives the bytes in order.
func (s ByteSet) All() iter.Seq[byte] {
	return func(yield func(byte) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(byte(i*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

func (s ByteSet) or(t ByteSet) ByteSet {
	return ByteSet{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]}
}

func (s ByteSet) and(t ByteSet) ByteSet {
	return ByteSet{s[0] & t[0], s[1] & t[1], s[2] & t[2], s[3] & t[3]}
}

func (s ByteSet) minus(t ByteSet) ByteSet {
	return ByteSet{s[0] &^ t[0], s[1] &^ t[1], s[2] &^ t[2], s[3] &^ t[3]}
}
