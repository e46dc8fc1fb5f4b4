package schema

import (
	"math"
	"math/big"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// exactDigits is how many digits a float64 always keeps. With more, a validator that rounds could
// see a multiple where there is none.
const exactDigits = 15

// A division is long division as an automaton. Its arithmetic is in units of the last decimal
// place that a divisor has, and modulo their least common multiple.
type division struct {
	*compiler
	keyword                 *node
	places                  int
	modulus                 int64
	multiples, nonMultiples []int64
	integer                 bool
	states                  map[dividend]*expr.Node
}

// A dividend is the digits so far.
type dividend struct {
	remainder int64
	left      int  // digits that may still come
	places    int  // digits after the point, up to the division's
	fraction  bool // the point has come
	finer     bool // so has a digit beyond those places, other than zero
}

// writeMultiples returns the numbers without an exponent that n's divisors allow.
func (c *compiler) writeMultiples(n *number) *expr.Node {
	divisors := slices.Concat(n.multiples, n.nonMultiples)
	d := division{compiler: c, keyword: divisors[0].keyword, integer: n.integer, states: map[dividend]*expr.Node{}}
	for _, m := range divisors {
		places, _ := m.value.FloatPrec()
		d.places = max(d.places, places)
	}
	unit := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(d.places)), nil))
	modulus := big.NewInt(1)
	for i, m := range divisors {
		scaled := new(big.Rat).Mul(m.value, unit).Num()
		modulus.Mul(modulus, new(big.Int).Quo(scaled, new(big.Int).GCD(nil, nil, modulus, scaled)))
		if !c.spend(4*costOfArithmetic) || d.places >= exactDigits || modulus.Cmp(big.NewInt(math.MaxInt64/10)) >= 0 {
			c.fail(unsupported(m.keyword, "it has too many digits"))
			return expr.None
		}
		if i < len(n.multiples) {
			d.multiples = append(d.multiples, scaled.Int64())
		} else {
			d.nonMultiples = append(d.nonMultiples, scaled.Int64())
		}
	}
	d.modulus = modulus.Int64()
	left := exactDigits
	if n.low.value != nil && n.high.value != nil { // Fewer digits need fewer states.
		low, high := new(big.Rat).Abs(n.low.value), new(big.Rat).Abs(n.high.value)
		left = min(left, max(len(magnitude(low, +1).whole), len(magnitude(high, +1).whole))+d.fractionDigits())
	}
	return expr.Seq(expr.Optional(minus), d.write(left))
}

// fractionDigits is how many digits after the point are worth having.
func (d *division) fractionDigits() int {
	switch {
	case d.integer:
		return 0
	case len(d.multiples) == 0:
		return exactDigits
	}
	return d.places + 2
}

func (d *division) write(left int) *expr.Node {
	zero := expr.Seq(digitClasses[0][0], d.end(dividend{left: left - 1}))
	if d.places > 0 || len(d.nonMultiples) > 0 || d.modulus%10 != 0 {
		return expr.Alt(zero, d.digit(dividend{left: left}, 1))
	}
	// A multiple of 3,600 is one of 36 and then two zeros, which takes a hundredth of the states.
	zeros := 0
	for ; d.modulus%10 == 0; d.modulus /= 10 {
		zeros++
	}
	fraction := digitWriter{d.compiler, d.fractionDigits()}
	d.multiples, d.integer, d.states = []int64{d.modulus}, true, map[dividend]*expr.Node{}
	return expr.Alt(zero, expr.Seq(d.digit(dividend{left: left - zeros}, 1), fraction.all(digitClasses[0][0], zeros)))
}

func (d *division) accepts(s dividend) bool {
	if s.finer {
		return len(d.multiples) == 0
	}
	for range d.places - s.places {
		s.remainder = s.remainder * 10 % d.modulus
	}
	divides := func(m int64) bool { return s.remainder%m == 0 }
	return every(d.multiples, divides) && !slices.ContainsFunc(d.nonMultiples, divides)
}

// end returns what may come after s if no further digit does: nothing, or the point and a fraction.
func (d *division) end(s dividend) *expr.Node {
	n := expr.None
	if d.accepts(s) {
		n = expr.Empty
	}
	if !d.integer && !s.fraction {
		s.fraction = true
		n = expr.Alt(n, expr.Seq(point, d.digit(s, 0)))
	}
	return n
}

// rest returns all that may come after s.
func (d *division) rest(s dividend) *expr.Node {
	n, ok := d.states[s]
	if !ok {
		if len(d.states) > maxStates {
			d.fail(tooComplex(d.keyword, "dividing by it takes more than %d states", maxStates))
		}
		n = expr.Alt(d.end(s), d.digit(s, 0))
		d.states[s] = n
	}
	return n
}

// digit returns what may come after s that begins with a digit from first on.
func (d *division) digit(s dividend, first int) *expr.Node {
	if s.left <= 0 || !d.spend(10*costOfNode+len(d.multiples)+len(d.nonMultiples)) {
		return expr.None
	}
	var rests [10]*expr.Node
	for digit := first; digit < 10; digit++ {
		next := s
		switch next.left--; {
		case s.fraction && s.places == d.places:
			if next.finer = s.finer || digit != 0; next.finer {
				next.remainder = 0
			}
		case s.fraction:
			next.places++
			fallthrough
		default:
			next.remainder = (s.remainder*10 + int64(digit)) % d.modulus
		}
		rests[digit] = d.rest(next)
	}
	var ways []*expr.Node
	for digit := first; digit < 10; digit++ {
		if digit == 9 || rests[digit+1] != rests[digit] {
			ways, first = append(ways, expr.Seq(digitClasses[first][digit], rests[digit])), digit+1
		}
	}
	return expr.Alt(ways...)
}
