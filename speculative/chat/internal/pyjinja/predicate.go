package pyjinja

// test applies one of the tests that follow "is".
func (r *run) test(name string, v value, a arguments) bool {
	if operator := comparisonNamed(name); operator != "" {
		return r.holds(v, operator, a.only(name))
	}
	switch name {
	case "sameas":
		return identical(v, a.bind(name, "other", required{})[0])
	case "divisibleby":
		return equal(r.operate(v, "%", a.bind(name, "num", required{})[0]), 0)
	}
	switch a.bind(name); name {
	case "even":
		return equal(r.operate(v, "%", 2), 0)
	case "odd":
		return equal(r.operate(v, "%", 2), 1)
	case "lower", "upper":
		return classify(r.str(v).text, "is"+name)
	}
	return hasType(name, v)
}

func comparisonNamed(name string) string {
	switch name {
	case "==", "eq", "equalto":
		return "=="
	case "!=", "ne":
		return "!="
	case "<", "lt", "lessthan":
		return "<"
	case "<=", "le":
		return "<="
	case ">", "gt", "greaterthan":
		return ">"
	case ">=", "ge":
		return ">="
	case "in":
		return "in"
	}
	return ""
}

func hasType(name string, v value) bool {
	switch name {
	case "defined":
		return !is[undefined](v)
	case "undefined":
		return is[undefined](v)
	case "none":
		return v == nil
	case "true":
		return v == true
	case "false":
		return v == false
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v) || is[longInt](v)
	case "float":
		return is[float64](v)
	case "number":
		return isNumber(v)
	case "string":
		return is[str](v)
	case "escaped":
		return is[str](v) && asStr(v).safe
	case "mapping":
		return is[*dict](v)
	case "sequence": // whatever has a length and items
		_, ok := sequence(v)
		return ok || is[str](v) || is[*dict](v) || is[undefined](v)
	case "iterable":
		return hasType("sequence", v) || is[view](v) || is[*generator](v) || is[*loop](v)
	case "callable":
		return is[method](v) || is[*macro](v) || is[*loop](v) || is[undefined](v)
	}
	refuse("the test %s", name)
	return false
}
