// Package schema compiles a JSON Schema to an expression.
//
// It goes in two steps. The keywords of a subschema, or their negations, give a set: a union of
// alternatives of one type each, in which no allOf, oneOf, not, if or $ref is left. Each alternative
// is then written as the expression of its JSON texts. Both steps work on demand from the root, so
// a definition that nothing uses is never read.
package schema

import (
	"errors"
	"sync"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

type compiler struct {
	*document
	at          *node // the keyword to blame
	depth, work int
	err         error
	deriver     *expr.Deriver

	literals        map[literal]*term
	conjunctions    map[string]*term
	constantSchemas map[*node]*node
	patterns        map[string]*expr.Node

	// written has the expressions of sets and alternatives, by address. One that is nil is under way.
	written, common map[any]*expr.Node
	// rules has the functions that define the sets that turned out to be recursive.
	rules  map[*set]func(*expr.Node)
	ranges map[[2]string]*expr.Node
}

func newCompiler(d *document, common map[any]*expr.Node) *compiler {
	return &compiler{
		document: d, at: d.root, deriver: expr.NewDeriver(expr.MaxWork), common: common,
		literals: map[literal]*term{}, conjunctions: map[string]*term{}, constantSchemas: map[*node]*node{},
		patterns: map[string]*expr.Node{}, written: map[any]*expr.Node{}, rules: map[*set]func(*expr.Node){},
		ranges: map[[2]string]*expr.Node{},
	}
}

// common has the finished expressions of whole types, which every schema shares.
var common = sync.OnceValue(func() map[any]*expr.Node {
	c := newCompiler(&document{root: &node{}}, nil)
	c.write(&set{numbers: []*number{anyInteger}})
	c.write(everything)
	keys := []any{everything, anyNumber, anyInteger, anyString, anyArray, anyObject}
	var nodes []*expr.Node
	for _, key := range keys {
		nodes = append(nodes, c.written[key])
	}
	nodes, err := c.finish(nodes...)
	if err != nil {
		panic(err)
	}
	finished := map[any]*expr.Node{}
	for i, key := range keys {
		finished[key] = nodes[i]
	}
	return finished
})

// Any returns the finished expression of any JSON value.
func Any() *expr.Node { return common()[everything] }

func open(data []byte) (*compiler, *set, error) {
	d, err := readDocument(data)
	if err != nil {
		return nil, nil, err
	}
	c := newCompiler(d, common())
	s := c.valuesOf(literal{schema: d.root})
	return c, s, c.err
}

func (c *compiler) finish(nodes ...*expr.Node) ([]*expr.Node, error) {
	if c.err != nil {
		return nil, c.err
	}
	nodes, err := expr.FinishAll(nodes...)
	if err != nil {
		return nil, tooComplex(c.root, "%v", err)
	}
	return nodes, nil
}

var errNoValue = errors.New("no value can satisfy the schema")

// Compile returns the finished expression of the JSON texts that satisfy a schema.
func Compile(data []byte) (*expr.Node, error) {
	c, s, err := open(data)
	if err != nil {
		return nil, err
	}
	nodes, err := c.finish(c.write(s))
	switch {
	case err != nil:
		return nil, err
	case nodes[0] == expr.None:
		return nil, errNoValue
	}
	return nodes[0], nil
}

// A Property is a member of an object. Its expressions are finished, and one may be [expr.None].
type Property struct {
	Name     string
	Required bool
	Text     *expr.Node // the characters of the strings that it may be
	JSON     *expr.Node // the other values
}

// Properties returns the named members of a schema's objects. Any choice of them that has the
// required ones satisfies the schema.
func Properties(data []byte) ([]Property, error) {
	c, s, err := open(data)
	switch {
	case err != nil:
		return nil, err
	case len(s.objects) == 0:
		return nil, errors.New("no object can satisfy the schema")
	}
	o := s.objects[0]
	required, allowed := o.counts()
	if len(s.objects) > 1 || len(o.some) > 0 || o.size.least > required || o.size.most < allowed {
		return nil, unsupported(binding(c.root), "it ties together properties that are written one by one")
	}
	var nodes []*expr.Node
	for _, m := range o.members {
		values := *c.values(m.value)
		text := c.anyOfStrings(values.strings)
		values.strings = nil
		nodes = append(nodes, text, c.write(&values))
	}
	if nodes, err = c.finish(nodes...); err != nil {
		return nil, err
	}
	var properties []Property
	for i, m := range o.members {
		if p := (Property{m.name, m.required, nodes[2*i], nodes[2*i+1]}); p.Text != expr.None || p.JSON != expr.None {
			properties = append(properties, p)
		} else if p.Required {
			return nil, errNoValue
		}
	}
	return properties, nil
}

// binding returns a keyword of the schema n that may tie its properties together, or else n.
func binding(n *node) *node {
	for _, name := range []string{
		"anyOf", "oneOf", "if", "not", "dependencies", "dependentRequired", "dependentSchemas",
		"minProperties", "maxProperties", "enum", "allOf", "$ref",
	} {
		if k := n.member(name); k != nil {
			return k
		}
	}
	return n
}
