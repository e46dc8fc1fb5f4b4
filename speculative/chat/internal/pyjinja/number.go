package pyjinja

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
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

// The engine's integers have 64 bits. A longer one travels as the name of a callable without a
// function, so that tojson can write all its digits.
func numberValue(n json.Number) jinja.Value {
	if !IsInteger(n) {
		f, _ := n.Float64()
		return jinja.NewFloat(f)
	}
	if i, err := n.Int64(); err == nil {
		return jinja.NewInt(i)
	}
	return jinja.NewCallable(string(n), nil)
}

func isLongInteger(v jinja.Value) bool { return v.IsCallable() && v.AsCallable().Fn == nil }
