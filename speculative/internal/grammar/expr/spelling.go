package expr

import (
	"unicode/utf16"
	"unicode/utf8"
)

// Byte returns the derivative of a finished and bound node by a byte, and bytes that have the same.
// If the byte is a part of a marker's token, within is that [Token], and otherwise nil.
func (d *Deriver) Byte(n *Node, b byte, within *Node) (*Node, ByteSet) {
	v := derivation{Deriver: d, leaf: afterByte, first: b, same: allBytes, within: within}
	return v.derive(n), v.same
}

// First has at least the bytes whose derivative is not [None].
func (n *Node) First() ByteSet { return n.first }

// afterByte derives a leaf by a byte that is in its first set.
func afterByte(v *derivation, n *Node) *Node {
	b := v.first
	switch n.kind {
	case kindText:
		v.same = v.same.and(n.first)
		return n.skip(1, 0)
	case kindBytes:
		v.same = v.same.and(n.first)
		return Empty
	case kindChars:
		return v.afterChars(n, false)
	case kindPlain, kindEscaped:
		var few [4]*Node
		ways, escaped := few[:0], n.kind == kindEscaped
		v.same = v.same.and(n.first)
		for _, s := range v.steps(n.head) {
			rest := v.afterChars(s.chars, escaped)
			switch {
			case rest == None || !v.Live(s.next):
			case s.next.key == n.head.key:
				ways = append(ways, prepend(rest, n))
			default:
				ways = append(ways, prepend(rest, spelled(s.next, escaped)))
			}
		}
		return v.union(ways...)
	case kindSpace:
		v.same = v.same.and(byteRange(b, b))
		return spaces[Gap(n.least).Next(b)]
	case kindFree:
		return v.afterFree(n)
	case kindTrimmed:
		if b == ' ' {
			v.same = v.same.and(byteRange(b, b))
			return n.head
		}
		v.same = v.same.minus(byteRange(' ', ' '))
		return v.derive(n.head)
	}
	return None
}

// afterChars returns the rest of one of the characters after the byte.
func (v *derivation) afterChars(chars *Node, escaped bool) *Node {
	b := v.first
	if escaped && b == '\\' {
		v.same = v.same.and(byteRange(b, b))
		return v.spelling(chars, true)
	}
	first := chars.first
	if escaped {
		v.same = v.same.and(unescapedBytes)
	}
	switch {
	case !first.Has(b):
		v.same = v.same.minus(first)
		return None
	case b >= utf8.RuneSelf:
		return v.derive(v.spelling(chars, false))
	}
	v.same = v.same.and(first).and(byteRange(0, utf8.RuneSelf-1))
	return Empty
}

// escapable are the characters that may follow a backslash, in one form or another.
var escapable = NewClass(0, 0x1F, '"', '"', '&', '\'', '/', '/', '<', '<', '>', '>', '\\', '\\', 0x7F, utf8.MaxRune)

type spellingKey struct {
	class   Key
	escapes bool
}

// spelling returns the UTF-8 of the characters that are not ASCII or, with escapes, what may follow
// a backslash in JSON for any of them.
func (d *Deriver) spelling(chars *Node, escapes bool) *Node {
	key := spellingKey{chars.key, escapes}
	if n, ok := d.spellings[key]; ok {
		return n
	}
	spell, class := spellUTF8, chars.class.and(nonASCII)
	if escapes {
		spell, class = spellEscapes, chars.class.and(escapable)
	}
	shared := spellingKey{class.key(), escapes} // by classes that differ only in other characters
	n, ok := d.spellings[shared]
	if !ok {
		n = spell(class)
		d.size += 8 * nodeSize * len(class)
		d.Spend(8 * len(class))
	}
	d.spellings[key], d.spellings[shared] = n, n
	return n
}

func newBytes(set ByteSet) *Node {
	return &Node{kind: kindBytes, key: hash(kindBytes, Key(set[:2]), Key(set[2:])), first: set, flags: irregular}
}

func spellUTF8(class Class) *Node {
	var ways []*Node
	for i, r := range []Range{{0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, utf8.MaxRune}} {
		lead := [...]byte{0xC0, 0xE0, 0xF0}[i]
		for _, r := range class.and(Class{r}) {
			ways = append(ways, digits(r, i+2, 6, func(place int, first, last rune) *Node {
				if place == i+1 {
					return newBytes(byteRange(lead|byte(first), lead|byte(last)))
				}
				return newBytes(byteRange(0x80|byte(first), 0x80|byte(last)))
			}))
		}
	}
	return Alt(ways...)
}

func spellEscapes(class Class) *Node {
	var short ByteSet
	for i, char := range "\"\\/\b\f\n\r\t" {
		if class.Has(char) {
			short.Add(`"\/bfnrt`[i])
		}
	}
	var units []*Node
	for _, r := range class.and(Class{{0, '/' - 1}, {'/' + 1, 0xFFFF}}) {
		units = append(units, digits(r, 4, 4, hexDigit))
	}
	for _, r := range class.and(Class{{0x10000, utf8.MaxRune}}) {
		high, low := utf16.EncodeRune(0x10000)
		units = append(units, digits(Range{r.First - 0x10000, r.Last - 0x10000}, 2, 10, func(place int, first, last rune) *Node {
			if place == 1 {
				return digits(Range{high + first, high + last}, 4, 4, hexDigit)
			}
			return seq(Text(`\u`), digits(Range{low + first, low + last}, 4, 4, hexDigit))
		}))
	}
	long := seq(Text("u"), Alt(units...))
	if short == (ByteSet{}) {
		return long
	}
	return Alt(newBytes(short), long)
}

func hexDigit(_ int, first, last rune) *Node {
	var set ByteSet
	for value := first; value <= last; value++ {
		set.Add("0123456789abcdef"[value])
		set.Add("0123456789ABCDEF"[value])
	}
	return newBytes(set)
}

// digits matches the numbers of r, each written as count digits of so many bits. The function
// spells a range of digits, whose place is 0 for the last.
func digits(r Range, count, bits int, digit func(place int, first, last rune) *Node) *Node {
	if count == 0 {
		return Empty
	}
	shift := (count - 1) * bits
	full := rune(1)<<shift - 1
	way := func(first, last rune, rest Range) *Node {
		return seq(digit(count-1, first, last), digits(rest, count-1, bits, digit))
	}
	first, last := r.First>>shift, r.Last>>shift
	if first == last {
		return way(first, last, Range{r.First & full, r.Last & full})
	}
	var ways []*Node
	if r.First&full != 0 {
		ways = append(ways, way(first, first, Range{r.First & full, full}))
		first++
	}
	if r.Last&full != full {
		ways = append(ways, way(last, last, Range{0, r.Last & full}))
		last--
	}
	if first <= last {
		ways = append(ways, way(first, last, Range{0, full}))
	}
	return Alt(ways...)
}
