package pyjinja

// A statement writes to out, and reports whether the loop around it should break or continue.
type statement func(s *scope, out *builder) flow

type flow int

const (
	onward flow = iota
	nextIteration
	leaveLoop
)

// statements parses up to the name of a tag that is one of ends or, without any, to the end of the source.
func (p *parser) statements(ends ...string) statement {
	defer p.nest()()
	var all []statement
	var lines []int
	for p.peek(0).kind != endOfSource && (!p.at("{%") || !p.peek(1).is(ends...)) {
		lines, all = append(lines, p.peek(0).line), append(all, p.statement())
	}
	if len(ends) > 0 && !p.accept("{%") {
		p.unexpected(ends[len(ends)-1])
	}
	return func(s *scope, out *builder) flow {
		for i, one := range all {
			s.line = lines[i]
			if f := one(s, out); f != onward {
				return f
			}
		}
		return onward
	}
}

// body parses the end of an opening tag, and then as statements does.
func (p *parser) body(ends ...string) statement {
	p.accept(":")
	p.expect("%}")
	return p.statements(ends...)
}

// closedBody parses a body and the name that closes it.
func (p *parser) closedBody(end string) statement {
	body := p.body(end)
	p.next()
	return body
}

func (p *parser) statement() statement {
	t := p.next()
	switch {
	case t.kind == textToken:
		return output(constant(ownText(t.text)))
	case t.is("{{"):
		e := p.tuple(p.expression)
		p.expect("}}")
		return output(e)
	}
	tag := p.tag(p.name())
	p.expect("%}")
	return tag
}

func output(e expression) statement {
	return func(s *scope, out *builder) flow {
		out.add(s.str(e(s)))
		s.checkLength(out.len())
		return onward
	}
}

func (p *parser) tag(name string) statement {
	switch name {
	case "if":
		return p.ifStatement()
	case "for":
		return p.forStatement()
	case "set":
		return p.setStatement()
	case "macro":
		return p.macroStatement()
	case "call":
		return p.callStatement()
	case "filter":
		return p.filterStatement()
	case "generation": // transformers notes where it is, and prints it
		body := p.inFrame(new(frame), func() statement { return p.closedBody("endgeneration") })
		return func(s *scope, out *builder) flow { return body.run(s.inner(), out) }
	case "break":
		return p.jump(leaveLoop)
	case "continue":
		return p.jump(nextIteration)
	}
	fail("the statement %q is not supported here", name)
	return nil
}

func (p *parser) jump(to flow) statement {
	if !p.frame.inLoop {
		fail("break or continue is outside a loop")
	}
	return func(*scope, *builder) flow { return to }
}

func (p *parser) ifStatement() statement {
	defer p.nest()()
	line, condition := p.line, p.tuple(p.or)
	p.frame.conditions++
	then, otherwise := p.body("elif", "else", "endif"), statement(nil)
	switch p.next().text {
	case "elif":
		otherwise = p.ifStatement()
	case "else":
		otherwise = p.closedBody("endif")
	}
	p.frame.conditions--
	return func(s *scope, out *builder) flow {
		if s.line = line; truth(condition(s)) {
			return then(s, out)
		} else if otherwise != nil {
			return otherwise(s, out)
		}
		return onward
	}
}

// A target is what a value is assigned to.
type target struct {
	name, attribute string
	parts           []target // of a tuple, which has no name
}

func (p *parser) target() target {
	defer p.nest()()
	var parts []target
	for {
		var t target
		if p.accept("(") {
			t = p.target()
			p.expect(")")
		} else if t.name = p.assignableName(); p.accept(".") {
			t.attribute = p.name()
		}
		if !p.at(",") && parts == nil {
			return t
		}
		if parts = append(parts, t); !p.accept(",") || p.at(")") {
			return target{parts: parts}
		}
	}
}

func (p *parser) assignableName() string {
	name := p.name()
	if _, isConstant := namedConstant(name); isConstant {
		fail("%s cannot be assigned to", name)
	}
	return name
}

// each visits the targets that are no tuples.
func (t target) each(visit func(target)) {
	if t.name != "" {
		visit(t)
	}
	for _, part := range t.parts {
		part.each(visit)
	}
}

func (t target) assign(s *scope, v value) {
	switch {
	case t.attribute != "":
		space, ok := s.get(t.name).(*namespace)
		if !ok {
			fail("%s is not a namespace, so its %s cannot be set", t.name, t.attribute)
		}
		space.assign(plain(t.attribute), v)
	case t.name != "":
		s.set(t.name, v)
	default:
		items := collect(v)
		if len(items) != len(t.parts) {
			fail("%d values are assigned to %d names", len(items), len(t.parts))
		}
		for i, part := range t.parts {
			part.assign(s, items[i])
		}
	}
}

func (p *parser) setStatement() (set statement) {
	to := p.target()
	if p.accept("=") {
		e := p.tuple(p.expression)
		set = func(s *scope, _ *builder) flow {
			to.assign(s, e(s))
			return onward
		}
	} else {
		set = p.capture(false, "endset", func(s *scope, _ *builder, v value) { to.assign(s, v) })
	}
	to.each(func(t target) {
		if t.attribute != "" {
			p.frame.noteRead(t.name)
		} else if p.frame.noteAssignment(t.name); t.name == "loop" && p.frame.inLoop {
			fail("loop cannot be assigned to")
		}
	})
	return set
}

func (p *parser) filterStatement() statement {
	return p.capture(true, "endfilter", func(_ *scope, out *builder, v value) { out.add(asStr(v)) })
}

// capture parses filters and a body. The statement gives use what they make of the body's text.
func (p *parser) capture(startsWithFilter bool, end string, use func(*scope, *builder, value)) statement {
	const captured = "captured text" // no template can spell this name
	filtered := expression(func(s *scope) value { return s.get(captured) })
	for ; startsWithFilter || p.accept("|"); startsWithFilter = false {
		filtered = p.filter(filtered)
	}
	body := p.inFrame(&frame{inLoop: p.frame.inLoop}, func() statement { return p.closedBody(end) })
	return func(s *scope, out *builder) flow {
		var text builder
		inner := s.inner()
		if f := body.run(inner, &text); f != onward {
			return f
		}
		inner.set(captured, text.str())
		use(s, out, filtered(inner))
		return onward
	}
}
