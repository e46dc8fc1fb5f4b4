package pyjinja

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// maxJSONDepth is about where Python gives up.
const maxJSONDepth = 1000

var errTooDeep = errors.New("a value is nested too deeply to be printed")

// A printer writes as Python's json.dumps does or, with python set, as its repr does.
type printer struct {
	builder
	run                                   *run
	asciiOnly, sortKeys, indented, python bool
	indent, comma, colon                  string
}

// toJSON is the tojson filter of transformers.
func (r *run) toJSON(v value, a arguments) str {
	p := a.bind("tojson", "ensure_ascii", false, "indent", nil, "separators", nil, "sort_keys", false)
	w := &printer{run: r, asciiOnly: truth(p[0]), sortKeys: truth(p[3]), comma: ", ", colon: ": "}
	if indent := p[1]; indent != nil {
		w.indented, w.indent, w.comma = true, r.indentation(indent).text, ","
	}
	if p[2] != nil {
		separators := collect(p[2])
		if len(separators) != 2 {
			fail("tojson takes two separators")
		}
		w.comma, w.colon = asStr(separators[0]).text, asStr(separators[1]).text
	}
	w.value(v, 0)
	return w.str()
}

// indentation is given as a string, or as a number of spaces.
func (r *run) indentation(width value) str {
	if !is[str](width) {
		width = r.repeat(ownText(" "), asInt(width))
	}
	if asStr(width).safe {
		refuse("indenting by a safe string")
	}
	return asStr(width)
}

// Dumps writes variable as the tojson filter does by default.
func Dumps(variable any) (_ string, err error) {
	r := &run{room: math.MaxInt} // without indentation, it grows little
	v, err := r.decode(variable, new(ValueCount))
	if err != nil {
		return "", err
	}
	defer catch(&err, &r.line)
	return r.toJSON(v, arguments{}).text, nil
}

func (w *printer) print(text string) {
	w.run.spend(len(text))
	w.write(text, false)
}

// quoted prints the quoted form of s. That is the template's own only if all of s is.
func (w *printer) quoted(s str, text string) {
	w.run.spend(len(text))
	w.write(text, len(s.own) == 1 && s.own[0] == span{0, len(s.text)})
}

// jsonString keeps track of the template's own text within s.
func (w *printer) jsonString(s str) {
	if len(s.own) == 0 {
		w.print(pyjson.Quote(s.text, w.asciiOnly))
		return
	}
	w.print(`"`)
	for text, own := range s.runs() {
		text = pyjson.Quote(text, w.asciiOnly)
		w.run.spend(len(text))
		w.write(text[1:len(text)-1], own)
	}
	w.print(`"`)
}

func (w *printer) value(v value, depth int) {
	if depth > maxJSONDepth {
		abort(errTooDeep)
	}
	if w.python && w.pythonValue(v, depth) {
		return
	}
	switch v := v.(type) {
	case str:
		w.jsonString(v)
	case list, tuple:
		w.items("[", collect(v), "]", depth)
	case *dict:
		w.dict(v.entries, depth)
	default:
		w.print(jsonScalar(v))
	}
}

func jsonScalar(v value) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case bool:
		return strconv.FormatBool(v)
	case int:
		return strconv.Itoa(v)
	case longInt:
		return string(v)
	case float64:
		return pythonFloat(v)
	case *generator:
		refuse("as in transformers, tojson on a generator")
	}
	fail("%s has no JSON form", describe(v))
	return ""
}

func (w *printer) items(opening string, items []value, closing string, depth int) {
	w.container(opening, len(items), closing, depth, func(i int) { w.value(items[i], depth+1) })
}

func (w *printer) dict(entries []entry, depth int) {
	if w.sortKeys {
		entries = slices.Clone(entries)
		slices.SortFunc(entries, func(a, b entry) int { return order(a.key, b.key) })
	}
	w.container("{", len(entries), "}", depth, func(i int) {
		key := entries[i].key
		if !w.python && !is[str](key) {
			key = plain(jsonScalar(key))
		}
		w.value(key, depth+1)
		w.print(w.colon)
		w.value(entries[i].value, depth+1)
	})
}

func (w *printer) container(opening string, count int, closing string, depth int, element func(int)) {
	w.print(opening)
	for i := range count {
		if i > 0 {
			w.print(w.comma)
		}
		w.newLine(depth + 1)
		element(i)
	}
	if count > 0 {
		w.newLine(depth)
	}
	w.print(closing)
}

func (w *printer) newLine(depth int) {
	if w.indented {
		w.print("\n" + strings.Repeat(w.indent, depth))
	}
}
