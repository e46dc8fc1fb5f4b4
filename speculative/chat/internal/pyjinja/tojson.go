package pyjinja

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// maxJSONDepth catches a list that contains itself.
const maxJSONDepth = 1000

// jsonWriter writes as Python's json.dumps does or, with python set, as its repr does.
type jsonWriter struct {
	strings.Builder
	asciiOnly, sortKeys, indented, python bool
	indent, comma, colon                  string
	room                                  int // the bytes after which it gives up
}

// toJSON is the tojson filter of transformers. Once it has written more than room, it fails, and
// returns what it has.
func toJSON(args []jinja.Value, options map[string]jinja.Value, room int) (string, error) {
	if len(args) != 1 {
		return "", errors.New("tojson takes only keyword arguments")
	}
	w := &jsonWriter{
		asciiOnly: options["ensure_ascii"].IsTruthy(), sortKeys: options["sort_keys"].IsTruthy(),
		comma: ", ", colon: ": ", room: room,
	}
	if indent := options["indent"]; indent.IsInt() {
		w.indented, w.indent, w.comma = true, strings.Repeat(" ", int(max(indent.AsInt(), 0))), ","
	}
	if separators := options["separators"]; separators.IsList() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	err := w.value(args[0], 0)
	return w.String(), err
}

// Dumps writes variable as the tojson filter does by default.
func Dumps(variable any) (string, error) {
	value, err := toValue(variable, new(ValueCount))
	if err != nil {
		return "", err
	}
	return toJSON([]jinja.Value{value}, nil, math.MaxInt) // without indentation, it grows little
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case w.Len() > w.room:
		return ErrPrintedTooMuch
	case depth > maxJSONDepth:
		return errors.New("the value for tojson is nested too deeply")
	case w.python && (v.IsNone() || v.IsBool() || v.IsUndefined()):
		w.WriteString(v.String())
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool(), v.IsInt():
		w.WriteString(strings.ToLower(v.String()))
	case v.IsFloat():
		w.WriteString(pythonFloat(v.AsFloat()))
	case isLongInteger(v):
		w.WriteString(v.AsCallable().Name)
	case v.IsString():
		w.quote(v.AsString())
	case v.IsList():
		items := v.AsList().Items
		return w.container("[]", len(items), depth, func(i int) error { return w.value(items[i], depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.container("{}", len(keys), depth, func(i int) error {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		return fmt.Errorf("tojson was given %s, which has no JSON form", v)
	}
	return nil
}

func (w *jsonWriter) container(brackets string, count, depth int, element func(int) error) error {
	w.WriteByte(brackets[0])
	for i := range count {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newLine(depth + 1)
		if err := element(i); err != nil {
			return err
		}
	}
	if count > 0 {
		w.newLine(depth)
	}
	w.WriteByte(brackets[1])
	return nil
}

func (w *jsonWriter) newLine(depth int) {
	if w.indented {
		w.WriteString("\n" + strings.Repeat(w.indent, depth))
	}
}

func (w *jsonWriter) quote(text string) {
	if w.python {
		w.Write(AppendRepr(nil, text))
	} else {
		w.WriteString(pyjson.Quote(text, w.asciiOnly))
	}
}
