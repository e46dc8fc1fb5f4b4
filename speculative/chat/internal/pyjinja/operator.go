package pyjinja

import (
	"math"
	"math/big"
	"slices"
	"strings"
)

// operate applies an arithmetic operator, or "~".
func (r *run) operate(left value, operator string, right value) value {
	switch {
	case operator == "~":
		return concatenate(r.str(left), r.str(right))
	case operator == "+" && is[str](left) && is[str](right):
		return addStrings(asStr(left), asStr(right))
	case isNumber(left) && isNumber(right):
		return arithmetic(left, operator, right)
	case operator == "%" && is[str](left):
		return r.percentFormat(asStr(left), right)
	case operator == "+" && (is[list](left) && is[list](right) || is[tuple](left) && is[tuple](right)):
		return like(left, slices.Concat(collect(left), collect(right)))
	case operator == "*" && isNumber(right) && isRepeatable(left):
		return r.repeat(left, asInt(right))
	case operator == "*" && isNumber(left) && isRepeatable(right):
		return r.repeat(right, asInt(left))
	}
	checkDefined(left, right)
	return fail("%s does not apply to %s and %s", operator, describe(left), describe(right))
}

func addStrings(left, right str) str {
	if left.safe || right.safe {
		return concatenate(left.escaped(), right.escaped()).withSafety(true)
	}
	return concatenate(left, right)
}

func isRepeatable(v value) bool { return is[str](v) || is[list](v) || is[tuple](v) }

func (r *run) repeat(v value, times int) value {
	const itemBytes = 16
	times = min(max(times, 0), MaxPrintedBytes+1)
	s, ok := v.(str)
	if !ok {
		r.spend(itemBytes * length(v) * times)
		return like(v, slices.Repeat(collect(v), times))
	}
	r.spend(len(s.text) * times)
	var b builder
	for i := 0; i < times && s.text != ""; i++ {
		b.add(s)
	}
	return b.str().withSafety(s.safe)
}

func signed(sign string, v value) value {
	if f, ok := v.(float64); ok {
		if sign == "-" {
			return -f
		}
		return f
	}
	return intOperation(0, sign, asInt(v))
}

func arithmetic(left value, operator string, right value) value {
	if strings.Contains("// %", operator) && !truth(right) {
		fail("a number is divided by zero")
	}
	l, leftIsInt := integer(left)
	r, rightIsInt := integer(right)
	if leftIsInt && rightIsInt && operator != "/" {
		return intOperation(l, operator, r)
	}
	return finite(floatOperation(asFloat(left), operator, asFloat(right)))
}

func intOperation(l int, operator string, r int) int {
	const small = 1 << 15
	isSmall := max(l, r) < small && min(l, r) > -small
	switch {
	case isSmall && operator == "+":
		return l + r
	case isSmall && operator == "-":
		return l - r
	}
	x, y := big.NewInt(int64(l)), big.NewInt(int64(r))
	switch operator {
	case "+":
		x.Add(x, y)
	case "-":
		x.Sub(x, y)
	case "*":
		x.Mul(x, y)
	case "**":
		if l < 0 || r < 0 || r > 64 { // jinja2 binds a minus sign in two ways
			refuse("the power %d ** %d", l, r)
		}
		x.Exp(x, y, nil)
	default:
		_, remainder := x.QuoRem(x, y, new(big.Int))
		if remainder.Sign()*y.Sign() < 0 { // Python rounds down
			x.Sub(x, big.NewInt(1))
			remainder.Add(remainder, y)
		}
		if operator == "%" {
			x = remainder
		}
	}
	if !x.IsInt64() || x.Int64() != int64(int(x.Int64())) {
		refuse("a result as large as %s", x)
	}
	return int(x.Int64())
}

func floatOperation(l float64, operator string, r float64) float64 {
	switch operator {
	case "+":
		return l + r
	case "-":
		return l - r
	case "*":
		return l * r
	case "/":
		return l / r
	case "**":
		refuse("a power of floats")
	}
	remainder := math.Mod(l, r)
	quotient := (l - remainder) / r
	if remainder != 0 && (remainder < 0) != (r < 0) {
		remainder, quotient = remainder+r, quotient-1
	}
	if operator == "%" {
		return math.Copysign(remainder, r)
	}
	floor := math.Floor(quotient)
	if quotient-floor > 0.5 {
		floor++
	}
	return math.Copysign(floor, l/r)
}
