package pyjinja

import (
	"strconv"
	"strings"
)

// The rules below follow jinja2's, from the loosest binding to the tightest.

type expression func(*scope) value

func constant(v value) expression { return func(*scope) value { return v } }

func evaluate(s *scope, all []expression) []value {
	values := make([]value, len(all))
	for i, e := range all {
		values[i] = e(s)
	}
	return values
}

// tuple parses one item, or several with commas.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at(")", "}}", "%}") {
		items = append(items, item())
	}
	return func(s *scope) value { return tuple(evaluate(s, items)) }
}

func (p *parser) expression() expression {
	defer p.nest()()
	e := p.or()
	for p.accept("if") {
		then, condition, otherwise := e, p.or(), constant(undefined("the value of an if without else"))
		if p.accept("else") {
			otherwise = p.expression()
		}
		e = func(s *scope) value {
			if truth(condition(s)) {
				return then(s)
			}
			return otherwise(s)
		}
	}
	return e
}

func (p *parser) or() expression  { return p.shortCircuit("or", true, p.and) }
func (p *parser) and() expression { return p.shortCircuit("and", false, p.not) }

func (p *parser) shortCircuit(word string, decisive bool, operand func() expression) expression {
	e := operand()
	for p.accept(word) {
		left, right := e, operand()
		e = func(s *scope) value {
			if v := left(s); truth(v) == decisive {
				return v
			}
			return right(s)
		}
	}
	return e
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	return negation(p.not())
}

func negation(e expression) expression { return func(s *scope) value { return !truth(e(s)) } }

func (p *parser) comparison() expression {
	first := p.sum()
	var operators []string
	var operands []expression
	for p.at("==", "!=", "<", "<=", ">", ">=", "in") || p.at("not") && p.peek(1).is("in") {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		operators, operands = append(operators, operator), append(operands, p.sum())
	}
	if operators == nil {
		return first
	}
	return func(s *scope) value {
		left := first(s)
		for i, operator := range operators {
			right := operands[i](s)
			if !s.holds(left, operator, right) {
				return false
			}
			left = right
		}
		return true
	}
}

func (p *parser) sum() expression           { return p.binary(p.concatenation, "+", "-") }
func (p *parser) concatenation() expression { return p.binary(p.product, "~") }
func (p *parser) product() expression       { return p.binary(p.power, "*", "/", "//", "%") }
func (p *parser) power() expression         { return p.binary(p.filtered, "**") }

func (p *parser) binary(operand func() expression, operators ...string) expression {
	e := operand()
	for p.at(operators...) {
		left, operator, right := e, p.next().text, operand()
		e = func(s *scope) value { return s.pass(s.operate(left(s), operator, right(s))) }
	}
	return e
}

func (p *parser) filtered() expression {
	for e := p.unary(); ; {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is"):
			e = p.test(e)
		case p.at("("):
			e = p.call(e)
		default:
			return e
		}
	}
}

func (p *parser) filter(operand expression) expression {
	name, given := p.name(), argumentList{}
	if p.at("(") {
		given = p.arguments()
	}
	return func(s *scope) value { return s.filter(name, operand(s), given.evaluate(s)) }
}

func (p *parser) test(operand expression) expression {
	negated, name, given := p.accept("not"), p.name(), argumentList{}
	switch kind := p.peek(0).kind; {
	case p.at("("):
		given = p.arguments()
	case p.at("is"):
		p.unexpected("the end of a test")
	case p.at("[", "{"), kind != symbolToken && !p.at("else", "or", "and"):
		given.list = []expression{p.postfix(p.primary())}
	}
	return func(s *scope) value { return s.test(name, operand(s), given.evaluate(s)) != negated }
}

func (p *parser) unary() expression {
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.nest()()
	sign, operand := p.next().text, p.unary()
	return func(s *scope) value { return signed(sign, operand(s)) }
}

func (p *parser) primary() expression {
	switch t := p.peek(0); {
	case t.kind == nameToken:
		return p.variable(p.next().text)
	case t.kind == numberToken:
		return constant(parseNumber(p.next().text))
	case t.kind == stringToken:
		var text strings.Builder
		for p.peek(0).kind == stringToken {
			text.WriteString(p.next().text)
		}
		return constant(ownText(text.String()))
	case p.accept("("):
		if p.accept(")") {
			return constant(tuple{})
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		var items []expression
		p.separated("]", func() { items = append(items, p.expression()) })
		return func(s *scope) value { return list(evaluate(s, items)) }
	case p.accept("{"):
		return p.dict()
	}
	p.unexpected("a value")
	return nil
}

func (p *parser) variable(name string) expression {
	if v, isConstant := namedConstant(name); isConstant {
		return constant(v)
	} else if name == "self" && !p.frame.mentioned[name] {
		refuse("the name self")
	}
	p.frame.noteRead(name)
	return func(s *scope) value { return s.get(name) }
}

func namedConstant(name string) (v value, ok bool) {
	switch name {
	case "true", "True":
		return true, true
	case "false", "False":
		return false, true
	}
	return nil, name == "none" || name == "None"
}

func parseNumber(text string) value {
	if i, err := strconv.ParseInt(text, 0, 0); err == nil {
		return int(i)
	}
	f, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !strings.ContainsAny(text, ".eE") {
		refuse("a number as large as %s", text)
	}
	return f
}

func (p *parser) dict() expression {
	var keys, values []expression
	p.separated("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return func(s *scope) value {
		d := new(dict)
		for i, key := range keys {
			d.set(key(s), values[i](s))
		}
		return d
	}
}

func (p *parser) postfix(e expression) expression {
	for {
		switch operand := e; {
		case p.at("("):
			e = p.call(operand)
		case p.accept("["):
			e = p.subscript(operand)
		case !p.accept("."):
			return e
		case p.peek(0).kind == numberToken:
			index := asInt(parseNumber(p.next().text))
			e = func(s *scope) value { return item(operand(s), index) }
		default:
			name := p.name()
			e = func(s *scope) value { return attributeOrItem(operand(s), name) }
		}
	}
}

func (p *parser) subscript(operand expression) expression {
	bounds := []expression{constant(nil), constant(nil), constant(nil)}
	if !p.at(":") {
		index := p.expression()
		if p.accept("]") {
			return func(s *scope) value { return item(operand(s), index(s)) }
		}
		bounds[0] = index
	}
	for i := 1; i < len(bounds) && p.accept(":"); i++ {
		if !p.at(":", "]") {
			bounds[i] = p.expression()
		}
	}
	p.expect("]")
	return func(s *scope) value { return slice(operand(s), bounds[0](s), bounds[1](s), bounds[2](s)) }
}

func (p *parser) call(callee expression) expression {
	given := p.arguments()
	return func(s *scope) value { return s.call(callee(s), given.evaluate(s)) }
}
