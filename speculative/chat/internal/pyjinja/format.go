package pyjinja

import (
	"regexp"
	"slices"
	"strconv"
)

var (
	percentField = regexp.MustCompile(`(?s)%.?`)
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{\w*\}|[{}]`)
)

// substitute replaces each match of field.
func substitute(format str, field *regexp.Regexp, replacement func(field str) str) str {
	if format.safe {
		refuse("a format that is a safe string")
	}
	var b builder
	done := 0
	for _, at := range field.FindAllStringIndex(format.text, -1) {
		b.add(format.cut(done, at[0]))
		b.add(replacement(format.cut(at[0], at[1])))
		done = at[1]
	}
	b.add(format.cut(done, len(format.text)))
	return b.str()
}

// percentFormat is a string's % operator, without flags, widths or keys.
func (r *run) percentFormat(format str, given value) str {
	values, ok := given.(tuple)
	if !ok {
		values = tuple{given}
	}
	text := substitute(format, percentField, func(field str) str {
		if field.text == "%%" {
			return field.cut(0, 1)
		} else if len(values) == 0 {
			fail("a format has too few values")
		}
		v := values[0]
		values = values[1:]
		switch {
		case field.text == "%r":
			return r.repr(v)
		case field.text == "%d" && isNumber(v):
			return r.str(toInt(v))
		case field.text != "%s":
			refuse("the format %q for %s", field.text, describe(v))
		}
		return r.str(v)
	})
	// Python takes whatever has items for a mapping, whose values need not be used.
	if len(values) > 0 && !is[*dict](given) && !is[list](given) && !is[undefined](given) {
		fail("a format has too many values")
	}
	return text
}

// braceFormat is a string's format method, for fields that have at most a number or a name.
func (r *run) braceFormat(format str, a arguments) str {
	next, numbered := 0, false
	return substitute(format, braceField, func(field str) str {
		if len(field.text) == 1 {
			refuse("the format %q", format.text)
		} else if field.text[0] == field.text[1] {
			return field.cut(0, 1)
		}
		name := field.text[1 : len(field.text)-1]
		index, err := strconv.Atoi(name)
		switch {
		case name == "":
			index, next = next, next+1
		case err == nil:
			numbered = true
		case slices.Contains(a.names, name):
			return r.str(a.named[slices.Index(a.names, name)])
		default:
			index = len(a.list)
		}
		if index >= len(a.list) || numbered && next > 0 {
			fail("a format has no value for %s", field.text)
		}
		return r.str(a.list[index])
	})
}
