package pyjinja

import (
	"errors"
	"slices"
	"strings"
)

// maxRange is the sandbox's limit.
const maxRange = 100_000

// global returns the value of a name that is no variable.
func global(name string) value {
	switch name {
	case "range", "dict", "namespace", "raise_exception", "strftime_now", "cycler", "joiner", "lipsum":
		return method{name: name}
	}
	return undefined(name)
}

func (r *run) call(callee value, a arguments) value {
	if m, ok := callee.(*macro); ok {
		return m.call(a)
	} else if name, ok := callee.(undefined); ok && strings.HasPrefix(string(name), forbidden) {
		refuse("as in transformers, changing a value by %s", string(name))
	}
	m := as[method](callee)
	switch receiver := m.receiver.(type) {
	case nil:
		return r.callGlobal(m.name, a)
	case str:
		return r.callStr(receiver, m.name, a)
	case *dict:
		return receiver.call(m.name, a)
	case *loop:
		return receiver.call(m.name, a)
	}
	return callSequence(collect(m.receiver), m.name, a)
}

func (r *run) callGlobal(name string, a arguments) value {
	switch name {
	case "range":
		return newRange(a)
	case "dict":
		return newDict(a)
	case "namespace":
		n := new(namespace)
		for _, e := range newDict(a).entries {
			n.assign(e.key, e.value)
		}
		return n
	case "raise_exception":
		return abort(errors.New(r.str(a.bind(name, "message", required{})[0]).text))
	case "strftime_now":
		return plain(strftime(r.now(), asStr(a.bind(name, "format", required{})[0]).text))
	}
	return refuse("the function %s", name)
}

func newRange(a arguments) view {
	p := a.bind("range", "", required{}, "", nil, "", 1)
	if len(a.list) == 1 {
		p[0], p[1] = 0, p[0]
	}
	start, stop, step := asInt(p[0]), asInt(p[1]), asInt(p[2])
	if step == 0 {
		fail("a range's step is zero")
	}
	var items []value
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i = intOperation(i, "+", step) {
		if items = append(items, i); len(items) > maxRange {
			fail("a range has more than %d items", maxRange)
		}
	}
	return view{"range", items}
}

func callSequence(items []value, name string, a arguments) value {
	if name == "copy" {
		a.bind(name)
		return list(items)
	}
	wanted := a.only(name)
	differs := func(item value) bool { return !equal(item, wanted) }
	if name == "count" {
		return len(slices.DeleteFunc(slices.Clone(items), differs))
	}
	for i, item := range items {
		if !differs(item) {
			return i
		}
	}
	return fail("index does not find its argument")
}
