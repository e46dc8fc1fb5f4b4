package pyjinja

func (p *parser) forStatement() statement {
	to := p.target()
	p.expect("in")
	line, items := p.line, p.tuple(p.or)
	declare := func() {
		to.each(func(t target) {
			if p.frame.mentioned[t.name] = true; t.attribute != "" || t.name == "loop" {
				fail("a loop cannot assign to %s", t.name)
			}
		})
	}
	var condition expression
	if p.accept("if") {
		p.inFrame(new(frame), func() statement {
			declare()
			condition = p.expression()
			return nil
		})
	}
	if p.at("recursive") {
		refuse("a recursive loop")
	}
	body := p.inFrame(&frame{inLoop: true}, func() statement {
		declare()
		return p.body("else", "endfor")
	})
	var otherwise block
	if p.next().is("else") {
		otherwise = p.inFrame(&frame{inLoop: p.frame.inLoop}, func() statement { return p.closedBody("endfor") })
	}
	return func(s *scope, out *builder) flow {
		l := &loop{source: iterate(items(s)), index: -1}
		if condition != nil {
			l.source = keep(l.source, func(item value) bool {
				s.step()
				inner := s.inner()
				to.assign(inner, item)
				return truth(condition(inner))
			})
		}
		// As in jinja2, "else" runs unless some iteration has reached its end.
		finished := false
		for f := onward; f != leaveLoop && l.advance(); finished = finished || f == onward {
			s.step()
			s.line = line
			inner := s.inner()
			inner.bindings = append(make([]binding, 0, 4), binding{"loop", l})
			to.assign(inner, l.current)
			f = body.run(inner, out)
		}
		if finished || otherwise.body == nil {
			return onward
		}
		return otherwise.run(s.inner(), out)
	}
}

// A loop is the variable of that name. It looks ahead only when it is asked to, since the condition of
// a "for" may depend on what its body does.
type loop struct {
	source            iterator
	ahead             list
	previous, current value
	index             int
	lastChange        tuple
}

// lookAhead reports whether there is an item after the next n.
func (l *loop) lookAhead(n int) bool {
	for len(l.ahead) <= n {
		item, ok := l.source()
		if !ok {
			return false
		}
		l.ahead = l.ahead.with(item)
	}
	return true
}

func (l *loop) advance() bool {
	item, ok := value(nil), len(l.ahead) > 0
	if ok {
		item, l.ahead = l.ahead[0], l.ahead[1:]
	} else if item, ok = l.source(); !ok {
		return false
	}
	l.previous, l.current = l.current, item
	l.index++
	return true
}

func (l *loop) remaining() int {
	for l.lookAhead(len(l.ahead)) {
	}
	return len(l.ahead)
}

func (l *loop) attribute(name string) value {
	switch name {
	case "index0":
		return l.index
	case "index":
		return l.index + 1
	case "first":
		return l.index == 0
	case "last":
		return !l.lookAhead(0)
	case "length":
		return l.index + 1 + l.remaining()
	case "revindex0":
		return l.remaining()
	case "revindex":
		return l.remaining() + 1
	case "depth0":
		return 0
	case "depth":
		return 1
	case "previtem":
		if l.index > 0 {
			return l.previous
		}
	case "nextitem":
		if l.lookAhead(0) {
			return l.ahead[0]
		}
	case "cycle", "changed":
		return method{l, name}
	}
	return undefined(name)
}

func (l *loop) call(name string, a arguments) value {
	if len(a.names) > 0 || name == "cycle" && len(a.list) == 0 {
		return fail("loop.%s takes a list of values", name)
	}
	if name == "cycle" {
		return a.list[l.index%len(a.list)]
	}
	changed := l.lastChange == nil || !equal(l.lastChange, tuple(a.list))
	l.lastChange = append(tuple{}, a.list...)
	return changed
}
