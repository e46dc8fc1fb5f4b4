package pyjinja

import (
	"strconv"
	"strings"
)

// str is Python's str function, except that a safe string stays safe. The text of any other value counts against
// MaxPrintedBytes.
func (r *run) str(v value) str {
	switch v := v.(type) {
	case str:
		return v
	case undefined:
		return str{}
	case int:
		return plain(strconv.Itoa(v))
	}
	return r.repr(v)
}

func (r *run) repr(v value) str {
	w := &printer{run: r, python: true, comma: ", ", colon: ": "}
	w.value(v, 0)
	return w.str()
}

// pythonValue prints the values whose form in Python is not that of JSON, and reports whether v is one.
func (w *printer) pythonValue(v value, depth int) bool {
	switch v := v.(type) {
	case nil:
		w.print("None")
	case bool:
		w.print(map[bool]string{true: "True", false: "False"}[v])
	case float64:
		w.print(strings.Replace(pythonFloat(v), "Infinity", "inf", 1))
	case undefined:
		w.print("Undefined")
	case str:
		if quoted := string(AppendRepr(nil, v.text)); v.safe {
			w.print("Markup(" + quoted + ")")
		} else {
			w.quoted(v, quoted)
		}
	case tuple:
		if len(v) == 1 {
			w.items("(", v, ",)", depth)
		} else {
			w.items("(", v, ")", depth)
		}
	case view:
		if v.kind == "range" {
			refuse("printing a range")
		}
		w.items("dict_"+v.kind+"([", v.items, "])", depth)
	case *namespace, *generator, *loop, *macro, method:
		refuse("printing %s", describe(v))
	default:
		return false
	}
	return true
}

// AppendRepr appends text as Python's repr writes it.
func AppendRepr(out []byte, text string) []byte {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out = append(out, byte(quote))
	for _, char := range text {
		switch {
		case char == quote || char == '\\':
			out = append(out, '\\', byte(char))
		case strconv.IsPrint(char):
			out = append(out, string(char)...)
		case char <= 0xFF && !strings.ContainsRune("\t\n\r", char):
			const digits = "0123456789abcdef"
			out = append(out, '\\', 'x', digits[char>>4], digits[char&15])
		default: // Go's escape is the same
			out = append(out, strings.Trim(strconv.QuoteRune(char), "'")...)
		}
	}
	return append(out, byte(quote))
}
