package pyjinja

import (
	"encoding/json"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// IsInteger reports whether Python reads n as an int.
func IsInteger(n json.Number) bool { return !strings.ContainsAny(string(n), ".eE") }

// Number returns n as Python's json.dumps writes it after json.loads has read it.
func Number(n json.Number) string {
	if n == "-0" {
		return "0"
	}
	if IsInteger(n) {
		return string(n)
	}
	f, _ := n.Float64() // infinite on overflow, as in Python
	return pythonFloat(f)
}

func pythonFloat(f float64) string {
	if math.IsInf(f, 0) {
		return strings.TrimPrefix(strconv.FormatFloat(f, 'f', -1, 64), "+") + "inity"
	}
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// A longInt holds the digits of an integer that is too large for an int. It can be printed and compared.
type longInt string

func numberValue(n json.Number) value {
	if !IsInteger(n) {
		f, _ := n.Float64()
		return f
	}
	if i, err := strconv.Atoi(string(n)); err == nil {
		return i
	}
	return longInt(n)
}

func isNumber(v value) bool {
	switch v.(type) {
	case bool, int, longInt, float64:
		return true
	}
	return false
}

// integer counts a bool as 0 or 1, as Python does.
func integer(v value) (i int, ok bool) {
	if v == true {
		return 1, true
	}
	i, ok = v.(int)
	return i, ok || v == false
}

func asInt(v value) int {
	if i, ok := integer(v); ok {
		return i
	} else if is[longInt](v) {
		refuse("counting with %s", describe(v))
	}
	return as[int](v)
}

func intOr(v value, ifNone int) int {
	if v == nil {
		return ifNone
	}
	return asInt(v)
}

// asFloat refuses an integer that would be rounded.
func asFloat(v value) float64 {
	if f, ok := v.(float64); ok {
		return f
	}
	f, accuracy := exactly(asInt(v)).Float64()
	if accuracy != big.Exact {
		refuse("a float as large as %v", v)
	}
	return f
}

func finite(f float64) float64 {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		refuse("a result that is not finite")
	}
	return f
}

// maxDigits is Python's limit on reading an integer.
const maxDigits = 4300

func exactly(number value) *big.Float {
	switch n := number.(type) {
	case float64:
		return big.NewFloat(n)
	case longInt:
		if len(n) > maxDigits {
			fail("an integer has more than %d digits", maxDigits)
		}
		i, _ := new(big.Int).SetString(string(n), 10)
		return new(big.Float).SetInt(i)
	}
	return new(big.Float).SetInt64(int64(asInt(number)))
}

var (
	decimal = regexp.MustCompile(`(?i)^[-+]?(?:(?:` + digitRun + `\.?|(?:` + digitRun + `)?\.` + digitRun + `)(?:e[-+]?` + digitRun + `)?|inf|infinity|nan)$`)
	// Python reads the digits of every script.
	otherDigit = regexp.MustCompile(`[^\P{Nd}0-9]`)
)

// readNumber returns the number that v is or spells, or nil.
func readNumber(v value) value {
	s, ok := v.(str)
	if checkDefined(v); isNumber(v) {
		return v
	} else if !ok {
		return nil
	}
	if otherDigit.MatchString(s.text) {
		refuse("a number with digits that are not ASCII")
	}
	text := strings.TrimSpace(s.text)
	if !decimal.MatchString(text) {
		return nil
	}
	text = strings.ReplaceAll(text, "_", "")
	if !strings.ContainsAny(text, ".eEnN") {
		if v = numberValue(json.Number(text)); is[longInt](v) {
			refuse("reading %s", describe(v))
		}
		return v
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		f = math.NaN()
	}
	return finite(f)
}

// toInt drops a number's fraction.
func toInt(number value) value {
	switch n := number.(type) {
	case float64:
		return numberValue(json.Number(strconv.FormatFloat(math.Trunc(finite(n)), 'f', 0, 64)))
	case bool:
		return asInt(n)
	}
	return number
}

// round is the filter of that name, whose usual method is Python's.
func round(v value, digits int, how string) value {
	switch {
	case digits < 0 || digits > 15:
		return refuse("rounding to %d digits", digits)
	case how == "ceil" || how == "floor":
		scale, toWhole := math.Pow10(digits), math.Floor
		if how == "ceil" {
			toWhole = math.Ceil
		}
		if !is[float64](v) {
			return asFloat(v)
		}
		return asFloat(toInt(toWhole(asFloat(v)*scale))) / scale
	case how != "common":
		return fail("round has no method %q", how)
	case !is[float64](v):
		return asInt(v)
	}
	f, _ := strconv.ParseFloat(strconv.FormatFloat(asFloat(v), 'f', digits, 64), 64)
	return f
}
