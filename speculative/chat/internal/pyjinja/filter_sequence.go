package pyjinja

import (
	"encoding/json"
	"slices"
	"strings"
)

func (r *run) sequenceFilter(name string, v value, a arguments) value {
	switch name {
	case "length", "count", "list", "first", "last", "reverse", "items":
		a.bind(name)
		return simpleSequenceFilter(name, v)
	case "join":
		p := a.bind(name, "d", str{}, "attribute", nil)
		get := getter(p[1], nil)
		var parts list
		for item := range iterate(v).all {
			parts = parts.with(r.str(get(item)))
		}
		return join(r.str(p[0]), parts)
	case "map":
		return lazily(func() iterator { return r.mapped(v, a) })
	case "select", "reject", "selectattr", "rejectattr":
		return lazily(func() iterator { return r.selected(name, v, a) })
	case "unique":
		p := a.bind(name, "case_sensitive", false, "attribute", nil)
		return lazily(func() iterator { return unique(v, sortKey(p[1], p[0])) })
	case "sort":
		p := a.bind(name, "reverse", false, "case_sensitive", false, "attribute", nil)
		return sorted(collect(v), sortKeys(p[2], p[1]), asInt(p[0]) != 0)
	case "dictsort":
		p := a.bind(name, "case_sensitive", false, "by", plain("key"), "reverse", false)
		by := slices.Index([]string{"key", "value"}, asStr(p[1]).text)
		if by < 0 {
			fail("dictsort sorts by key or by value")
		}
		return sorted(as[*dict](v).view("items").items, sortKey(by, p[0]), asInt(p[2]) != 0)
	case "min", "max":
		p := a.bind(name, "case_sensitive", false, "attribute", nil)
		return extreme(name, collect(v), sortKey(p[1], p[0]))
	case "sum":
		p := a.bind(name, "attribute", nil, "start", 0)
		return r.sum(v, getter(p[0], nil), p[1])
	}
	return refuse("the filter %s", name)
}

func simpleSequenceFilter(name string, v value) value {
	switch name {
	case "length", "count":
		return length(v)
	case "list":
		return list(collect(v))
	case "items":
		return lazily(func() iterator {
			if is[undefined](v) {
				return iterate(v)
			}
			return iterate(as[*dict](v).view(name))
		})
	case "first":
		if first, ok := iterate(v)(); ok {
			return first
		}
	case "last":
		if length(v) > 0 && is[str](v) {
			return item(v, -1)
		} else if items := collect(v); len(items) > 0 {
			return items[len(items)-1]
		}
	case "reverse":
		if is[str](v) {
			return slice(v, nil, nil, -1)
		}
		reversed := list(pick(collect(v), nil, nil, -1))
		if is[*generator](v) {
			return reversed
		}
		return &generator{iterate(reversed)}
	}
	return undefined("the " + name + " item of an empty sequence")
}

// getter returns what follows a path such as "function.name". Unless otherwise is nil, it stands for what is undefined.
func getter(path, otherwise value) func(value) value {
	var keys []value
	if s, ok := path.(str); ok {
		for part := range strings.SplitSeq(s.text, ".") {
			if classify(part, "isascii") && classify(part, "isdigit") {
				keys = append(keys, numberValue(json.Number(part)))
			} else {
				keys = append(keys, plain(part))
			}
		}
	} else if path != nil {
		keys = []value{path}
	}
	return func(v value) value {
		for _, key := range keys {
			if v = item(v, key); otherwise != nil && is[undefined](v) {
				v = otherwise
			}
		}
		return v
	}
}

func sortKey(path, caseSensitive value) func(value) value {
	get := getter(path, nil)
	return func(v value) value {
		if v = get(v); is[str](v) && !truth(caseSensitive) {
			return plain(toLower(asStr(v).text))
		}
		return v
	}
}

// sortKeys takes several paths, with commas between them.
func sortKeys(paths, caseSensitive value) func(value) value {
	each := list{paths}
	if s, ok := paths.(str); ok {
		each = s.split(plain(","), -1, false)
	}
	var getters []func(value) value
	for _, path := range each {
		getters = append(getters, sortKey(path, caseSensitive))
	}
	return func(v value) value {
		var keys list
		for _, get := range getters {
			keys = append(keys, get(v))
		}
		return keys
	}
}

func sorted(items []value, key func(value) value, reverse bool) list {
	keyed := make([]entry, len(items))
	for i, item := range items {
		keyed[i] = entry{key(item), item}
	}
	slices.SortStableFunc(keyed, func(a, b entry) int {
		if reverse {
			a, b = b, a
		}
		return order(a.key, b.key)
	})
	return (&dict{entries: keyed}).view("values").items
}

func extreme(name string, items []value, key func(value) value) value {
	var best entry
	for i, item := range items {
		if k := key(item); i == 0 || name == "min" && order(k, best.key) < 0 || name == "max" && order(k, best.key) > 0 {
			best = entry{k, item}
		}
	}
	if len(items) == 0 {
		return undefined("the " + name + " of an empty sequence")
	}
	return best.value
}

func unique(v value, key func(value) value) iterator {
	seen := map[any]bool{}
	return keep(iterate(v), func(item value) bool {
		count := len(seen)
		seen[mustHash(key(item))] = true
		return len(seen) > count
	})
}

func (r *run) sum(v value, get func(value) value, total value) value {
	if is[str](total) {
		fail("strings cannot be summed")
	}
	for item := range iterate(v).all {
		r.step()
		if total = r.operate(total, "+", get(item)); is[float64](total) {
			refuse("a sum of floats") // which differs between versions of Python
		}
	}
	return total
}

func (r *run) mapped(v value, a arguments) iterator {
	if !truth(v) {
		return iterate(list(nil))
	}
	var apply func(value) value
	if len(a.list) == 0 {
		p := a.bind("map", "attribute", required{}, "default", nil)
		apply = getter(p[0], p[1])
	} else {
		name, rest := a.shift("map")
		apply = func(item value) value { return r.filter(asStr(name).text, item, rest) }
	}
	next := iterate(v)
	return func() (value, bool) {
		item, ok := next()
		if r.step(); ok {
			item = apply(item)
		}
		return item, ok
	}
}

func (r *run) selected(name string, v value, a arguments) iterator {
	if !truth(v) {
		return iterate(list(nil))
	}
	var path, test value
	if strings.HasSuffix(name, "attr") {
		path, a = a.shift(name)
	}
	get, passes := getter(path, nil), truth
	if len(a.list) > 0 {
		test, a = a.shift(name)
		passes = func(v value) bool { return r.test(asStr(test).text, v, a) }
	}
	return keep(iterate(v), func(item value) bool {
		r.step()
		return passes(get(item)) == strings.HasPrefix(name, "select")
	})
}
