package pyjinja

import "slices"

// A scope holds the variables of one run of a block, such as one iteration of a loop.
type scope struct {
	*run
	outer    *scope
	bindings []binding
}

type binding struct {
	name  string
	value value
}

func (s *scope) inner() *scope { return &scope{run: s.run, outer: s} }

func (s *scope) get(name string) value {
	for in := s; in != nil; in = in.outer {
		for i := range in.bindings {
			if in.bindings[i].name == name {
				return in.bindings[i].value
			}
		}
	}
	if v, found := s.variables[name]; found {
		return v
	}
	return global(name)
}

func (s *scope) set(name string, v value) {
	for i := range s.bindings {
		if s.bindings[i].name == name {
			s.bindings[i].value = v
			return
		}
	}
	s.bindings = append(s.bindings, binding{name, v})
}

// A frame is what the parser knows of a scope's names.
type frame struct {
	outer     *frame
	mentioned map[string]bool
	// read has the names that this frame or an inner one reads.
	read map[string]bool
	// unset has the names that are first mentioned by an assignment outside any "if". In jinja2 they are undefined
	// until that assignment, even if Render was given them, unless an outer frame mentions them.
	unset      []string
	conditions int  // how many "if" statements the parser is within
	inLoop     bool // whether "break" has a loop to leave
}

// A block is a statement that has a scope of its own.
type block struct {
	frame *frame
	body  statement
}

func (b block) run(s *scope, out *builder) flow {
	for _, name := range b.frame.unset {
		s.set(name, undefined(name))
	}
	return b.body(s, out)
}

// inFrame parses a block in the new frame f.
func (p *parser) inFrame(f *frame, parse func() statement) block {
	f.outer, f.mentioned, f.read = p.frame, map[string]bool{}, map[string]bool{}
	p.frame, p.frames = f, append(p.frames, f)
	body := parse()
	p.frame = f.outer
	return block{f, body}
}

func (f *frame) noteRead(name string) {
	f.mentioned[name] = true
	for ; f != nil; f = f.outer {
		f.read[name] = true
	}
}

func (f *frame) noteAssignment(name string) {
	if !f.mentioned[name] && f.conditions == 0 {
		f.unset = append(f.unset, name)
	}
	f.mentioned[name] = true
}

// finish is called once the whole template is parsed.
func (f *frame) finish() {
	for outer := f.outer; outer != nil; outer = outer.outer {
		f.unset = slices.DeleteFunc(f.unset, func(name string) bool { return outer.mentioned[name] })
	}
}
