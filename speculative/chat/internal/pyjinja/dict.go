package pyjinja

import (
	"fmt"
	"math"
	"strings"
)

// A dict keeps its keys in the order in which they were first set.
type dict struct {
	entries []entry
	index   map[any]int // by hashKey, once there are many entries
}

type entry struct{ key, value value }

const searchedEntries = 8

// hashKey returns something that is the same for equal values, or false for a value that Python cannot hash.
func hashKey(v value) (key any, ok bool) {
	switch v := v.(type) {
	case str:
		return v.text, true
	case bool:
		return asInt(v), true
	case float64:
		if v == math.Trunc(v) {
			return toInt(v), true
		}
	case undefined:
		return undefined(""), true
	case tuple:
		var keys strings.Builder
		for _, part := range v {
			if key, ok = hashKey(part); !ok {
				return nil, false
			}
			fmt.Fprintf(&keys, "%T %#[1]v,", key)
		}
		return [1]string{keys.String()}, true
	case list, *dict:
		return nil, false
	case nil, int, longInt:
	default:
		refuse("%s as a key", describe(v))
	}
	return v, true
}

func mustHash(v value) any {
	key, ok := hashKey(v)
	if !ok {
		fail("%s cannot be a key", describe(v))
	}
	return key
}

// findText returns the place of a key that is a string, or -1.
func (d *dict) findText(text string) int {
	if d.index != nil {
		if at, found := d.index[text]; found {
			return at
		}
		return -1
	}
	for i := range d.entries {
		if key, ok := d.entries[i].key.(str); ok && key.text == text {
			return i
		}
	}
	return -1
}

func (d *dict) find(key value) int {
	if key, ok := key.(str); ok {
		return d.findText(key.text)
	}
	hash := mustHash(key)
	if at, found := d.index[hash]; found {
		return at
	}
	for i := 0; d.index == nil && i < len(d.entries); i++ {
		if mustHash(d.entries[i].key) == hash {
			return i
		}
	}
	return -1
}

func (d *dict) set(key, v value) {
	if at := d.find(key); at >= 0 {
		d.entries[at].value = v
		return
	}
	if d.entries = append(d.entries, entry{key, v}); len(d.entries) > searchedEntries {
		if d.index == nil {
			d.index = map[any]int{}
		}
		for i := len(d.index); i < len(d.entries); i++ {
			d.index[mustHash(d.entries[i].key)] = i
		}
	}
}

// view is one of the methods keys, values and items.
func (d *dict) view(kind string) view {
	items := make([]value, len(d.entries))
	for i, e := range d.entries {
		switch kind {
		case "keys":
			items[i] = e.key
		case "values":
			items[i] = e.value
		default:
			items[i] = tuple{e.key, e.value}
		}
	}
	return view{kind, items}
}

// newDict is Python's dict function.
func newDict(a arguments) *dict {
	d := new(dict)
	source := arguments{list: a.list}.bind("dict", "", list(nil))[0]
	if other, ok := source.(*dict); ok {
		source = other.view("items")
	} else if is[*namespace](source) || is[undefined](source) {
		as[*dict](source)
	}
	for pair := range iterate(source).all {
		both := collect(pair)
		if len(both) != 2 {
			fail("an entry of a dict has %d parts", len(both))
		}
		d.set(both[0], both[1])
	}
	for i, name := range a.names {
		d.set(plain(name), a.named[i])
	}
	return d
}

func (d *dict) call(name string, a arguments) value {
	switch name {
	case "get":
		p := a.bind(name, "", required{}, "", nil)
		if at := d.find(p[0]); at >= 0 {
			return d.entries[at].value
		}
		return p[1]
	case "keys", "values", "items":
		a.bind(name)
		return d.view(name)
	case "copy":
		a.bind(name)
		return newDict(arguments{list: []value{d}})
	}
	return refuse("the method %s of a dict", name)
}

func (n *namespace) assign(name, v value) {
	if name, ok := name.(str); ok && strings.HasPrefix(name.text, "_") {
		fail("a namespace cannot hold %s, which begins with an underscore", name.text)
	}
	n.attributes.set(name, v)
}
