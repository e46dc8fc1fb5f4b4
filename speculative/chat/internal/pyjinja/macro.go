package pyjinja

import "slices"

// maxMacroDepth stops a runaway recursion before it overflows the stack, which Go cannot recover from.
const maxMacroDepth = 200

// A macro is also the body of a "call" statement.
type macro struct {
	name       string
	parameters []string
	defaults   []expression // nil for a parameter without one
	body       block
	outer      *scope
}

func (p *parser) macroStatement() statement {
	m := macro{name: p.assignableName()}
	p.frame.noteAssignment(m.name)
	m.body = p.inFrame(new(frame), func() statement {
		p.signature(&m)
		return p.closedBody("endmacro")
	})
	return func(s *scope, _ *builder) flow {
		s.set(m.name, m.in(s))
		return onward
	}
}

func (p *parser) callStatement() statement {
	m := macro{name: "caller"}
	var callee expression
	var given argumentList
	m.body = p.inFrame(new(frame), func() statement {
		if p.at("(") {
			p.signature(&m)
		}
		inner := p.frame
		p.frame = inner.outer
		callee = p.variable(p.name())
		given = p.arguments()
		p.frame = inner
		return p.closedBody("endcall")
	})
	return func(s *scope, out *builder) flow {
		f, a := callee(s), given.evaluate(s)
		a.add("caller", m.in(s))
		out.add(asStr(s.call(f, a)))
		return onward
	}
}

func (p *parser) signature(m *macro) {
	p.expect("(")
	p.separated(")", func() {
		name, byDefault := p.assignableName(), expression(nil)
		if slices.Contains(m.parameters, name) || name == "caller" {
			fail("%s cannot have the parameter %s here", m.name, name)
		}
		if p.frame.mentioned[name] = true; p.accept("=") {
			byDefault = p.expression()
		} else if n := len(m.defaults); n > 0 && m.defaults[n-1] != nil {
			fail("the parameter %s has no default, but follows one that has", name)
		}
		m.parameters, m.defaults = append(m.parameters, name), append(m.defaults, byDefault)
	})
}

// in returns the macro as s defines it.
func (m macro) in(s *scope) *macro {
	m.outer = s
	return &m
}

// takes reports whether the macro reads caller, varargs or kwargs, and so is given it.
func (m *macro) takes(special string) bool {
	return m.body.frame.read[special] && !slices.Contains(m.parameters, special)
}

func (m *macro) call(a arguments) value {
	s := m.outer.inner()
	if s.depth++; s.depth > maxMacroDepth {
		fail("macros nest more than %d deep", maxMacroDepth)
	}
	s.step()
	m.bind(s, a)
	var out builder
	line := s.line
	m.body.run(s, &out)
	s.line = line
	s.depth--
	return out.str()
}

func (m *macro) bind(s *scope, a arguments) {
	positional := min(len(a.list), len(m.parameters))
	s.bindings = make([]binding, len(m.parameters), len(m.parameters)+2)
	for i, name := range m.parameters {
		if i < positional {
			s.bindings[i] = binding{name, a.list[i]}
		} else {
			s.bindings[i] = binding{name, undefined(name)}
		}
	}
	if m.takes("varargs") {
		s.set("varargs", tuple(a.list[positional:]))
	} else if len(a.list) > positional {
		fail("%s takes at most %d arguments", m.name, positional)
	}
	if m.takes("caller") {
		s.set("caller", undefined("caller"))
	}
	var others *dict
	if m.takes("kwargs") {
		others = new(dict)
		s.set("kwargs", others)
	}
	for i, name := range a.names {
		switch {
		case slices.Contains(m.parameters[positional:], name), name == "caller" && m.takes(name):
			s.set(name, a.named[i])
		case others != nil:
			others.set(plain(name), a.named[i])
		default:
			fail("%s takes no further argument named %s", m.name, name)
		}
	}
	for i := positional; i < len(m.parameters); i++ {
		if m.defaults[i] != nil && !slices.Contains(a.names, m.parameters[i]) {
			s.bindings[i].value = m.defaults[i](s)
		}
	}
}
