package schema

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// The digits of a number are bounded, but leave room for any float64 as Go, Python or JavaScript prints it.
const (
	maxWhole    = 21
	maxFraction = 22
	maxMantissa = 17 // after the point
	maxExponent = 307
)

var minus = expr.Text("-")

func (c *compiler) writeNumber(n *number) *expr.Node {
	if n.values != nil {
		var texts []string
		for _, v := range n.values {
			if !c.spend(costOf(v.value)) {
				return expr.None
			}
			if texts = append(texts, plain(v.value)); !n.integer {
				texts = append(texts, v.spelling)
			}
		}
		return c.anyOfTexts(texts, verbatim)
	}
	// The excluded constants cut the range into pieces.
	cuts := slices.SortedFunc(slices.Values(n.excluded), func(a, b constant) int {
		if !c.spend(costOf(a.value)) {
			return 0
		}
		return a.value.Cmp(b.value)
	})
	var pieces []*expr.Node
	low := n.low
	for _, cut := range cuts {
		pieces = append(pieces, c.writeRange(low, tighter(n.high, bound{cut.value, true}, -1), n.integer))
		low = tighter(low, bound{cut.value, true}, +1)
	}
	text := expr.Alt(append(pieces, c.writeRange(low, n.high, n.integer))...)
	if len(n.multiples)+len(n.nonMultiples) > 0 {
		return expr.And(text, c.writeMultiples(n))
	}
	return text
}

// plain spells v, which is a decimal fraction, in full and without an exponent.
func plain(v *big.Rat) string {
	if v.IsInt() {
		return v.Num().String()
	}
	places, _ := v.FloatPrec()
	return v.FloatString(places)
}

func (c *compiler) writeRange(low, high bound, integer bool) *expr.Node {
	if !c.spend(4 * costOfArithmetic) {
		return expr.None
	}
	var from, to *big.Rat // inclusive, or nil
	if integer {
		from, to = wholeBounds(low, high)
	} else {
		from, to = floatBound(low, +1), floatBound(high, -1)
	}
	if from != nil && to != nil && from.Cmp(to) > 0 {
		return expr.None
	}
	key := [2]string{strconv.FormatBool(integer)}
	for i, v := range [...]*big.Rat{from, to} {
		if v != nil {
			c.spend(costOf(v))
			key[i] += plain(v)
		}
	}
	if n := c.ranges[key]; n != nil {
		return n
	}
	var ways []*expr.Node
	if to == nil || to.Sign() >= 0 {
		ways = append(ways, c.magnitudes(magnitude(from, +1), magnitude(to, +1), integer))
	}
	if from == nil || from.Sign() < 0 {
		least := magnitude(to, -1)
		if integer && (least == nil || least.isZero()) { // encoding/json takes no -0 for an unsigned integer.
			least = &decimal{whole: "1"}
		}
		ways = append(ways, expr.Seq(minus, c.magnitudes(least, magnitude(from, -1), integer)))
	}
	c.ranges[key] = expr.Alt(ways...)
	return c.ranges[key]
}

// wholeBounds keeps to an int64 on a side that has no bound, unless the other bound is beyond that.
func wholeBounds(low, high bound) (from, to *big.Rat) {
	round := func(b bound, inside int) *big.Rat {
		if b.value == nil {
			return nil
		}
		v := new(big.Rat).SetInt(new(big.Int).Quo(b.value.Num(), b.value.Denom()))
		if !b.admits(v, inside) {
			v.Add(v, big.NewRat(int64(inside), 1))
		}
		return v
	}
	limit := func(end int64, other *big.Rat) *big.Rat {
		v := new(big.Rat).SetInt64(end)
		if other != nil && other.Cmp(v) == v.Sign() {
			v.Add(other, other)
		}
		return v
	}
	if from, to = round(low, +1), round(high, -1); from == nil {
		from = limit(math.MinInt64, to)
	}
	if to == nil {
		to = limit(math.MaxInt64, from)
	}
	return from, to
}

// floatBound moves an exclusive bound in to the next float64, so that no number within it rounds to the bound.
func floatBound(b bound, inside int) *big.Rat {
	if !b.exclusive {
		return b.value
	}
	f, _ := b.value.Float64()
	if f = math.Nextafter(f, math.Inf(inside)); math.IsInf(f, 0) {
		return b.value // Nothing that large is written.
	}
	v, _ := new(big.Rat).SetString(strconv.FormatFloat(f, 'e', -1, 64))
	return v
}

// magnitudes returns the unsigned numbers from low to high. A nil low is zero, and a nil high no bound.
func (c *compiler) magnitudes(low, high *decimal, integer bool) *expr.Node {
	if low == nil {
		low = &decimal{whole: "0"}
	}
	if integer {
		return c.decimals(*low, high, max(maxWhole, len(low.whole)+1), 0)
	}
	ways := []*expr.Node{c.decimals(*low, high, maxWhole, maxFraction)}
	if high != nil && high.isZero() {
		return ways[0]
	}
	// With an exponent, the mantissa is from 1 to 10. Only the first and last exponents bound it further.
	first, lowest := -maxExponent, decimal{whole: "1"}
	if !low.isZero() {
		if e, mantissa := low.scientific(); e >= first {
			first, lowest = e, mantissa
		}
	}
	last, highest := maxExponent, (*decimal)(nil)
	if high != nil {
		if e, mantissa := high.scientific(); e <= last {
			last, highest = e, &mantissa
		}
	}
	add := func(low decimal, high *decimal, first, last int) {
		if first <= last {
			ways = append(ways, expr.Seq(c.decimals(low, high, 1, maxMantissa), c.exponents(first, last)))
		}
	}
	if first >= last {
		add(lowest, highest, first, last)
		return expr.Alt(ways...)
	}
	if lowest != (decimal{whole: "1"}) {
		add(lowest, nil, first, first)
		first++
	}
	if highest != nil {
		add(decimal{whole: "1"}, highest, last, last)
		last--
	}
	add(decimal{whole: "1"}, nil, first, last)
	return expr.Alt(ways...)
}

var (
	exponentMark = expr.Chars('e', 'e', 'E', 'E')
	optionalPlus = expr.Optional(expr.Text("+"))
)

func (c *compiler) exponents(first, last int) *expr.Node {
	unsigned := func(first, last int) *expr.Node {
		if first > last {
			return expr.None
		}
		n := c.decimals(decimal{whole: strconv.Itoa(first)}, &decimal{whole: strconv.Itoa(last)}, 3, 0)
		if first < 10 { // Python pads these to two digits.
			n = expr.Alt(n, expr.Seq(digitClasses[0][0], digitClasses[first][min(last, 9)]))
		}
		return n
	}
	return expr.Seq(exponentMark, expr.Alt(
		expr.Seq(optionalPlus, unsigned(max(first, 0), last)),
		expr.Seq(minus, unsigned(max(-last, 1), -first))))
}

// A decimal is a number that is not negative. Its fraction does not end in a zero.
type decimal struct{ whole, fraction string }

// magnitude returns nil if v is nil, or on the other side of zero from sign.
func magnitude(v *big.Rat, sign int) *decimal {
	if v == nil || v.Sign() == -sign {
		return nil
	}
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(plain(v), "-"), ".")
	return &decimal{whole, fraction}
}

func (d decimal) isZero() bool { return d == decimal{whole: "0"} }

// scientific needs a d that is not zero.
func (d decimal) scientific() (exponent int, mantissa decimal) {
	digits := strings.TrimLeft(d.whole+d.fraction, "0")
	return len(digits) - len(d.fraction) - 1, decimal{digits[:1], strings.TrimRight(digits[1:], "0")}
}
