package pyjinja

import "math"

// filter applies a filter. One that is unknown fails only here, since templates may have it in a branch
// that is never taken.
func (r *run) filter(name string, v value, a arguments) value {
	switch name {
	case "tojson":
		return r.toJSON(v, a)
	case "default", "d":
		p := a.bind(name, "default_value", str{}, "boolean", false)
		if is[undefined](v) || truth(p[1]) && !truth(v) {
			return p[0]
		}
		return v
	case "trim":
		return r.str(v).strip(a.bind(name, "chars", nil)[0], true, true)
	case "replace":
		p := a.bind(name, "old", required{}, "new", required{}, "count", nil)
		return r.replace(r.str(v), r.str(p[0]), r.str(p[1]), intOr(p[2], -1))
	case "indent":
		p := a.bind(name, "width", 4, "first", false, "blank", false)
		return r.indent(asStr(v), r.indentation(p[0]), truth(p[1]), truth(p[2]))
	case "format":
		if len(a.names) > 0 {
			refuse("format with named arguments")
		}
		return r.percentFormat(r.str(v), tuple(a.list))
	case "string", "safe", "escape", "e", "upper", "lower", "capitalize", "title":
		a.bind(name)
		return textFilter(name, r.str(v))
	case "int", "float", "abs", "round":
		return numberFilter(name, v, a)
	}
	return r.sequenceFilter(name, v, a)
}

func textFilter(name string, s str) str {
	switch name {
	case "string":
		return s
	case "safe":
		return s.withSafety(true)
	case "escape", "e":
		return s.escaped()
	case "title":
		return s.titleWords()
	}
	return s.recase(name)
}

func numberFilter(name string, v value, a arguments) value {
	switch name {
	case "round":
		p := a.bind(name, "precision", 0, "method", plain("common"))
		return round(v, asInt(p[0]), asStr(p[1]).text)
	case "abs":
		if a.bind(name); is[float64](v) {
			return math.Abs(asFloat(v))
		}
		return max(asInt(v), intOperation(0, "-", asInt(v)))
	case "int":
		otherwise := a.bind(name, "default", 0)[0]
		if number := readNumber(v); number != nil {
			return toInt(number)
		}
		return otherwise
	}
	otherwise := a.bind(name, "default", 0.0)[0]
	if s, ok := v.(str); ok && readNumber(v) == 0 && s.strip(nil, true, false).text[0] == '-' {
		return math.Copysign(0, -1)
	} else if number := readNumber(v); number != nil {
		return asFloat(number)
	}
	return otherwise
}

func (r *run) indent(s, indentation str, first, blank bool) str {
	var b builder
	for i, line := range concatenate(s, plain("\n")).lines(false) {
		if i > 0 {
			b.write("\n", true)
		}
		if i == 0 && first || i > 0 && (blank || truth(line)) {
			r.spend(len(indentation.text))
			b.add(indentation)
		}
		b.add(asStr(line))
	}
	return b.str().withSafety(s.safe)
}
