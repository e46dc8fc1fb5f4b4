package pyjinja

import (
	"slices"
	"strings"
)

// strMethods are defined, whether or not they are implemented.
const strMethods = "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum " +
	"isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join " +
	"ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition " +
	"rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill"

// otherAttributes are those that Python may find on v. None is implemented.
func otherAttributes(v value) string {
	switch v.(type) {
	case view:
		return "count index isdisjoint mapping start step stop"
	case *generator:
		return "close gi_running gi_suspended gi_yieldfrom send throw"
	case *macro:
		return "arguments caller catch_kwargs catch_varargs explicit_caller name"
	case method:
		return "fromkeys"
	}
	return "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag is_integer numerator real to_bytes"
}

func listed(words, word string) bool {
	for candidate := range strings.SplitSeq(words, " ") {
		if candidate == word {
			return true
		}
	}
	return false
}

// forbidden begins the name of an [undefined] that stands for such a method as append.
const forbidden = "the method "

// attribute returns what Python's getattr finds. The sandbox makes a method that would change its receiver undefined.
func attribute(v value, name string) (found value, ok bool) {
	switch r := v.(type) {
	case nil:
	case *dict:
		switch name {
		case "get", "items", "keys", "values", "copy", "fromkeys":
			return method{v, name}, true
		case "clear", "pop", "popitem", "setdefault", "update":
			return undefined(forbidden + name), true
		}
	case *namespace:
		if at := r.attributes.findText(name); at >= 0 {
			return r.attributes.entries[at].value, true
		}
	case *loop:
		return r.attribute(name), true
	case str:
		if listed(strMethods, name) || r.safe && listed("escape striptags unescape", name) {
			return method{v, name}, true
		}
	case list, tuple:
		if name == "count" || name == "index" || name == "copy" && is[list](v) {
			return method{v, name}, true
		} else if is[list](v) && listed("append clear extend insert pop remove reverse sort", name) {
			return undefined(forbidden + name), true
		}
	case undefined:
		checkDefined(v)
	default:
		if listed(otherAttributes(v), name) {
			refuse("the attribute %s of %s", name, describe(v))
		}
	}
	return nil, false
}

// attributeOrItem is v.name.
func attributeOrItem(v value, name string) value {
	if found, ok := attribute(v, name); ok {
		return found
	}
	if d, ok := v.(*dict); ok {
		if at := d.findText(name); at >= 0 {
			return d.entries[at].value
		}
	}
	return undefined(name)
}

// item is v[key], which falls back on an attribute.
func item(v, key value) value {
	checkDefined(v)
	if name, ok := key.(str); ok {
		if d, ok := v.(*dict); ok {
			if at := d.findText(name.text); at >= 0 {
				return d.entries[at].value
			}
		}
		return attributeOrItem(v, name.text)
	}
	if d, ok := v.(*dict); ok {
		if _, ok := hashKey(key); ok && d.find(key) >= 0 {
			return d.entries[d.find(key)].value
		}
	} else if index, ok := integer(key); ok {
		if s, ok := v.(str); ok {
			if at, found := s.offset(index); found {
				return s.charAt(at)
			}
		} else if items, ok := sequence(v); ok && index >= -len(items) && index < len(items) {
			return items[(index+len(items))%len(items)]
		}
	}
	return undefined("an item")
}

// sequence returns the items of a list, a tuple or a range.
func sequence(v value) (items []value, ok bool) {
	if v, isView := v.(view); isView && v.kind != "range" {
		return nil, false
	}
	return elements(v)
}

// slice is v[start:stop:step].
func slice(v, start, stop, step value) value {
	stride := intOr(step, 1)
	if stride == 0 {
		fail("a slice's step is zero")
	}
	if s, ok := v.(str); ok {
		if stride == 1 {
			from, to := s.bounds(start, stop)
			return s.cut(from, max(from, to))
		}
		return join(str{}, pick(collect(s), start, stop, stride)).withSafety(s.safe)
	}
	items, ok := sequence(v)
	if checkDefined(v); !ok {
		fail("%s cannot be sliced", describe(v))
	}
	return like(v, pick(items, start, stop, stride))
}

// like returns items as the same kind of sequence as model.
func like(model value, items []value) value {
	switch model := model.(type) {
	case tuple:
		return tuple(items)
	case view:
		return view{model.kind, items}
	}
	return list(items)
}

// bounds returns the offsets of a slice's ends, which may be out of order.
func (s str) bounds(start, stop value) (from, to int) {
	from, _ = s.offset(intOr(start, 0))
	if to = len(s.text); stop != nil {
		to, _ = s.offset(asInt(stop))
	}
	return from, to
}

func pick(items []value, start, stop value, stride int) (picked []value) {
	first, end := 0, len(items)
	if stride < 0 {
		first, end = end-1, -1
	}
	clamp := func(bound value, otherwise int) int {
		at := intOr(bound, otherwise)
		if bound != nil && at < 0 {
			at += len(items)
		}
		return min(max(at, min(first, end)), max(first, end))
	}
	from, to := clamp(start, first), clamp(stop, end)
	if stride == 1 {
		return slices.Clip(items[from:max(from, to)])
	}
	stride = min(max(stride, -len(items)-1), len(items)+1) // so that i cannot overflow
	for i := from; stride > 0 && i < to || stride < 0 && i > to; i += stride {
		picked = append(picked, items[i])
	}
	return picked
}
