package schema

import (
	"strings"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// digitClasses are by their first and last digit.
var digitClasses = func() (classes [10][10]*expr.Node) {
	for first := range rune(10) {
		for last := first; last < 10; last++ {
			classes[first][last] = expr.Chars('0'+first, '0'+last)
		}
	}
	return classes
}()

var (
	anyDigit = digitClasses[0][9]
	point    = expr.Text(".")
)

// decimals returns the numbers from low to high, or up from low if high is nil, that have no more
// digits than these before and after the point.
func (c *compiler) decimals(low decimal, high *decimal, whole, fraction int) *expr.Node {
	if len(low.whole) > whole {
		return expr.None
	}
	d := digitWriter{c, fraction}
	from := strings.TrimRight(low.whole+low.fraction, "0")
	capped, to := high != nil && len(high.whole) <= whole, ""
	if capped {
		whole, to = len(high.whole), strings.TrimRight(high.whole+high.fraction, "0")
	}
	if len(low.whole) == whole {
		return d.between(from, to, capped, whole)
	}
	ways := []*expr.Node{d.between(from, "", false, len(low.whole))}
	if capped {
		ways = append(ways, d.between("1", to, true, whole))
		whole--
	}
	return expr.Alt(append(ways, expr.Seq(digitClasses[1][9], expr.Repeat(anyDigit, len(low.whole), whole-1), d.all(anyDigit, 0)))...)
}

// A digitWriter writes the rest of a number. In its methods, place is how many digits are left before
// the point or, if it is negative, how many have come after it.
type digitWriter struct {
	*compiler
	fraction int
}

// all returns every rest that has only these digits.
func (d digitWriter) all(digit *expr.Node, place int) *expr.Node {
	d.spend(2 * costOfNode)
	if place < 0 {
		return expr.Repeat(digit, 0, d.fraction+place)
	}
	return expr.Seq(expr.Repeat(digit, place, place), expr.Optional(expr.Seq(point, expr.Repeat(digit, 1, d.fraction))))
}

// between returns the rests whose digits are no less than from and, if capped, no more than to. Both
// go on with zeros that they leave out.
func (d digitWriter) between(from, to string, capped bool, place int) *expr.Node {
	switch {
	case from == "" && !capped:
		return d.all(anyDigit, place)
	case from == "" && to == "":
		return d.all(digitClasses[0][0], place)
	case place == -d.fraction && from == "":
		return expr.Empty
	case place == -d.fraction || !d.spend(2*costOfNode):
		return expr.None
	}
	mayEnd := from == "" && place <= 0
	first, from := cutDigit(from)
	last, to := cutDigit(to)
	var ways []*expr.Node
	add := func(first, last int, from, to string, capped bool) {
		if first <= last {
			ways = append(ways, expr.Seq(digitClasses[first][last], d.between(from, to, capped, place-1)))
		}
	}
	if capped && first == last {
		add(first, last, from, to, true)
	} else {
		if from != "" {
			add(first, first, from, "", false)
			first++
		}
		if capped {
			add(last, last, "", to, true)
			add(first, last-1, "", "", false)
		} else {
			add(first, 9, "", "", false)
		}
	}
	n := expr.Alt(ways...)
	if place == 0 {
		n = expr.Seq(point, n)
	}
	if mayEnd {
		return expr.Optional(n)
	}
	return n
}

func cutDigit(digits string) (int, string) {
	if digits == "" {
		return 0, ""
	}
	return int(digits[0] - '0'), digits[1:]
}
