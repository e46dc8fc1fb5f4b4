package pyjinja

import "slices"

// An argumentList is the source of a call's arguments.
type argumentList struct {
	list, named []expression
	names       []string
	// These follow * and **.
	moreList, moreNamed expression
}

func (p *parser) arguments() (given argumentList) {
	p.expect("(")
	p.separated(")", func() {
		switch {
		case given.moreNamed != nil:
			p.unexpected(")")
		case p.accept("**"):
			given.moreNamed = p.expression()
		case given.moreList == nil && p.accept("*"):
			given.moreList = p.expression()
		case p.peek(1).is("="):
			given.names = append(given.names, p.name())
			p.next()
			given.named = append(given.named, p.expression())
		case given.moreList != nil || given.names != nil:
			p.unexpected("a named argument")
		default:
			given.list = append(given.list, p.expression())
		}
	})
	return given
}

func (given *argumentList) evaluate(s *scope) arguments {
	a := arguments{list: evaluate(s, given.list)}
	if given.moreList != nil {
		a.list = append(a.list, collect(given.moreList(s))...)
	}
	for i, name := range given.names {
		a.add(name, given.named[i](s))
	}
	if given.moreNamed != nil {
		for _, e := range as[*dict](given.moreNamed(s)).entries {
			s.step()
			a.add(asStr(e.key).text, e.value)
		}
	}
	return a
}

type arguments struct {
	list, named []value
	names       []string
}

func (a *arguments) add(name string, v value) {
	if slices.Contains(a.names, name) {
		fail("the argument %s is given twice", name)
	}
	a.names, a.named = append(a.names, name), append(a.named, v)
}

// required stands for the default of a parameter that has none.
type required struct{}

// bind returns the values of a function's parameters, whose names and defaults alternate in signature.
// A parameter without a name is given only by position.
func (a arguments) bind(function string, signature ...any) (values [4]value) {
	count := len(signature) / 2
	if len(a.list) > count {
		fail("%s takes at most %d arguments", function, count)
	}
	named := 0
	for i := copy(values[:], a.list); i < count; i++ {
		name, _ := signature[2*i].(string)
		if at := slices.Index(a.names, name); at >= 0 && name != "" {
			values[i] = a.named[at]
			named++
		} else if values[i] = signature[2*i+1]; is[required](values[i]) {
			fail("%s lacks an argument", function)
		}
	}
	if named < len(a.names) {
		fail("%s does not take all of the arguments %v", function, a.names)
	}
	return values
}

// only returns the argument of a function that takes just one, by position.
func (a arguments) only(function string) value { return a.bind(function, "", required{})[0] }

// shift takes off the first argument.
func (a arguments) shift(function string) (first value, rest arguments) {
	if len(a.list) == 0 {
		fail("%s lacks an argument", function)
	}
	return a.list[0], arguments{a.list[1:], a.named, a.names}
}
