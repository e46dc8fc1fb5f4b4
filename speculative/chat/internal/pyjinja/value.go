package pyjinja

import "unicode/utf8"

// A value is nil for None, a bool, an int, a [longInt], a float64, a [str], a *[dict], a *[macro], a *[loop],
// or one of the types below.
type value = any

type (
	list  []value
	tuple []value
	// undefined holds the name of what is missing. It prints as nothing and is empty, but most other uses fail.
	undefined string
	// A namespace is the only value that a template can change.
	namespace struct{ attributes dict }
	// A view is the result of range, or of a dict's keys, values or items.
	view struct {
		kind  string
		items []value
	}
	// A generator, such as the result of map, has no length and is used up as it is read.
	generator struct{ next iterator }
	// A method is bound to its receiver. A global function has none.
	method struct {
		receiver value
		name     string
	}
)

func is[T any](v value) bool {
	_, ok := v.(T)
	return ok
}

func as[T any](v value) T {
	converted, ok := v.(T)
	if !ok {
		checkDefined(v)
		fail("%s is in the place of %s", describe(v), describe(converted))
	}
	return converted
}

func asStr(v value) str { return as[str](v) }

func checkDefined(values ...value) {
	for _, v := range values {
		if name, missing := v.(undefined); missing {
			fail("%s is undefined", string(name))
		}
	}
}

// describe names a value's type.
func describe(v value) string {
	switch v := v.(type) {
	case nil:
		return "none"
	case bool:
		return "a boolean"
	case int:
		return "an integer"
	case longInt:
		return "an integer of more than 64 bits"
	case float64:
		return "a float"
	case str:
		return "a string"
	case list:
		return "a list"
	case tuple:
		return "a tuple"
	case *dict:
		return "a dict"
	case undefined:
		return "the undefined " + string(v)
	case *namespace:
		return "a namespace"
	case view:
		return "the result of " + v.kind
	case *generator:
		return "a generator"
	case *loop:
		return "a loop"
	}
	return "a function"
}

func truth(v value) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case float64:
		return v != 0
	case str:
		return v.text != ""
	case list, tuple, view, *dict:
		return length(v) > 0
	}
	return true
}

func length(v value) int {
	switch v := v.(type) {
	case undefined:
		return 0
	case str:
		return utf8.RuneCountInString(v.text)
	case *dict:
		return len(v.entries)
	case *loop:
		return v.index + 1 + v.remaining()
	}
	items, ok := elements(v)
	if !ok {
		fail("%s has no length", describe(v))
	}
	return len(items)
}

// elements returns the items of a list, a tuple or a view.
func elements(v value) (items []value, ok bool) {
	switch v := v.(type) {
	case list:
		return v, true
	case tuple:
		return v, true
	case view:
		return v.items, true
	}
	return nil, false
}

// An iterator returns the next item, if there is one.
type iterator func() (item value, ok bool)

func iterate(v value) iterator {
	next := 0
	switch v := v.(type) {
	case *generator:
		return v.next
	case undefined:
		return iterate(list(nil))
	case *dict:
		return iterate(v.view("keys"))
	case str:
		return func() (value, bool) {
			char := v.charAt(next).withSafety(false)
			next += len(char.text)
			return char, char.text != ""
		}
	}
	items, ok := elements(v)
	if !ok {
		fail("%s cannot be iterated over", describe(v))
	}
	return func() (value, bool) {
		if next == len(items) {
			return nil, false
		}
		next++
		return items[next-1], true
	}
}

func (next iterator) all(yield func(value) bool) {
	for item, ok := next(); ok && yield(item); item, ok = next() {
	}
}

// collect returns a value's items, which the caller may not change.
func collect(v value) []value {
	if items, ok := elements(v); ok {
		return items
	}
	var items list
	for item := range iterate(v).all {
		items = items.with(item)
	}
	return items
}

func keep(source iterator, wanted func(value) bool) iterator {
	return func() (value, bool) {
		for {
			if item, ok := source(); !ok || wanted(item) {
				return item, ok
			}
		}
	}
}

// lazily returns a generator that calls start when it is first read.
func lazily(start func() iterator) *generator {
	var next iterator
	running := false
	return &generator{func() (value, bool) {
		if running {
			fail("a generator reads itself")
		}
		if running = true; next == nil {
			next = start()
		}
		item, ok := next()
		running = false
		return item, ok
	}}
}
