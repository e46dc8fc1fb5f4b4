package pyjinja

import "slices"

// maxNesting keeps the parser from overflowing the stack, which Go cannot recover from.
const maxNesting = 1000

// A parser compiles tokens to closures.
type parser struct {
	tokens  []token
	line    int
	nesting int
	frame   *frame
	frames  []*frame
}

func (p *parser) template() block {
	body := p.inFrame(new(frame), func() statement { return p.statements() })
	for _, f := range p.frames {
		f.finish()
	}
	return body
}

func (p *parser) peek(ahead int) token { return p.tokens[min(ahead, len(p.tokens)-1)] }

func (p *parser) next() token {
	t := p.peek(0)
	if p.line = t.line; t.kind != endOfSource {
		p.tokens = p.tokens[1:]
	}
	return t
}

// is reports whether t is one of these symbols or names.
func (t token) is(texts ...string) bool {
	return (t.kind == symbolToken || t.kind == nameToken) && slices.Contains(texts, t.text)
}

func (p *parser) at(texts ...string) bool { return p.peek(0).is(texts...) }

func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected(text)
	}
}

func (p *parser) name() string {
	if p.peek(0).kind != nameToken {
		p.unexpected("a name")
	}
	return p.next().text
}

func (p *parser) unexpected(wanted string) {
	if t := p.next(); t.kind != endOfSource {
		fail("the Jinja has %q in the place of %s", t.text, wanted)
	}
	fail("the Jinja ends in the place of %s", wanted)
}

// separated parses items with commas between them, and perhaps after them, and then closing.
func (p *parser) separated(closing string, item func()) {
	for !p.at(closing) {
		if item(); !p.accept(",") {
			break
		}
	}
	p.expect(closing)
}

// nest is called as "defer p.nest()()" by the rules that recurse.
func (p *parser) nest() (leave func()) {
	if p.nesting++; p.nesting > maxNesting {
		fail("the Jinja is nested too deeply")
	}
	return func() { p.nesting-- }
}
