// Package grammar builds grammars, and joins them into larger ones. Package chat makes the grammars of tool calls
// from these parts. Package speculative/grammar exports those that users need, and documents them.
//
// Package schema compiles a JSON Schema to an expression of package expr. Package matcher follows an expression
// token by token.
package grammar

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

// ErrTooComplex reports a grammar that is past a limit on its size, its depth, or the work of following it.
var ErrTooComplex = expr.ErrTooComplex

const (
	maxPatternBytes = 64 << 10
	maxChoiceBytes  = 1 << 20
	maxChoices      = 1 << 16
)

// A Grammar is an immutable set of outputs. The functions that return no error store it in the Grammar instead, and
// [Grammar.NewMask] reports it.
type Grammar struct {
	node *expr.Node
	err  error
}

// newGrammar finishes a node. It is an error if that matches nothing.
func newGrammar(node *expr.Node) (*Grammar, error) {
	node, err := expr.Finish(node)
	if err != nil {
		return nil, err
	}
	if node == expr.None {
		return nil, expr.ErrEmpty
	}
	return &Grammar{node: node}, nil
}

func (g *Grammar) check() error {
	if g == nil || g.node == nil && g.err == nil {
		return errors.New("a Grammar is nil, or did not come from package grammar's functions")
	}
	return g.err
}

// NewMask starts an output that is decoded after the prompt, or as a new text if the prompt is empty.
func (g *Grammar) NewMask(v *matcher.Vocabulary, prompt []int) (*matcher.Mask, error) {
	if err := g.check(); err != nil {
		return nil, err
	}
	return v.NewMask(g.node, prompt)
}

// Size estimates the bytes that g holds, without what its masks cache. It visits every node.
func (g *Grammar) Size() int {
	if g.check() != nil {
		return 0
	}
	survey, _ := expr.NewSurvey(g.node, nil) // which counts up to its limit
	return survey.Size
}

// Regexp matches the outputs that a pattern of package regexp matches as a whole.
func Regexp(pattern string) (*Grammar, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("%w, since the pattern has more than %d bytes", ErrTooComplex, maxPatternBytes)
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if wrong, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fault.Errorf(err, "the pattern is malformed at %.80q (%s)", wrong.Expr, wrong.Code)
	} else if err != nil {
		return nil, err
	}
	node, err := expr.Pattern(re, false)
	if err != nil {
		return nil, err
	}
	return newGrammar(node)
}

// Choice matches any one of the texts.
func Choice(choices ...string) (*Grammar, error) {
	if len(choices) == 0 {
		return nil, errors.New("a grammar of choices needs at least one")
	} else if len(choices) > maxChoices {
		return nil, fmt.Errorf("%w, since there are more than %d choices", ErrTooComplex, maxChoices)
	}
	size := 0
	for _, choice := range choices {
		if size += len(choice); size > maxChoiceBytes {
			return nil, fmt.Errorf("%w, since the choices have more than %d bytes", ErrTooComplex, maxChoiceBytes)
		}
	}
	if err := checkTexts(choices...); err != nil {
		return nil, err
	}
	return newGrammar(expr.Texts(choices))
}

// Text matches text.
func Text(text string) *Grammar { return &Grammar{expr.Text(text), checkTexts(text)} }

// Marker matches the token of the marker with that text. If the tokenizer has no such token, it matches the text.
// The marker must not be an end token, since those come only after the whole grammar.
func Marker(text string) *Grammar { return &Grammar{expr.Marker(text), checkTexts(text)} }

// AnyText matches free text that contains none of these markers. A marker with a token is banned as that token, and
// any other is banned as text. AnyText accepts other control tokens, and does not check that its bytes are UTF-8.
func AnyText(until ...string) *Grammar { return &Grammar{expr.Free(until...), checkTexts(until...)} }

func checkTexts(texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%.40q is not valid UTF-8", text)
		}
	}
	return nil
}

// Without matches the outputs of g that do not contain text. That needs a regular g: one without
// markers, free text or JSON.
func Without(g *Grammar, text string) *Grammar {
	if g.check() == nil && !g.node.Regular() {
		return &Grammar{err: fault.Unsupported("Without on markers, free text or JSON")}
	}
	return combine([]*Grammar{g, Text(text)}, func(nodes ...*expr.Node) *expr.Node {
		return expr.And(nodes[0], expr.Not(expr.Seq(expr.Anything, nodes[1], expr.Anything)))
	})
}

// Sequence matches its parts in turn.
func Sequence(parts ...*Grammar) *Grammar { return combine(parts, expr.Seq) }

// Either matches what any of its parts does. They may overlap.
func Either(parts ...*Grammar) *Grammar { return combine(parts, expr.Alt) }

// Repeat matches g from least to most times, or any number from least if most is negative.
func Repeat(g *Grammar, least, most int) *Grammar {
	if least < 0 || most >= 0 && most < least {
		return &Grammar{err: fmt.Errorf("a grammar cannot repeat from %d to %d times", least, most)}
	}
	return combine([]*Grammar{g}, func(nodes ...*expr.Node) *expr.Node { return expr.Repeat(nodes[0], least, most) })
}

func combine(parts []*Grammar, join func(...*expr.Node) *expr.Node) *Grammar {
	nodes := make([]*expr.Node, len(parts))
	for i, part := range parts {
		if err := part.check(); err != nil {
			return &Grammar{err: err}
		}
		nodes[i] = part.node
	}
	return &Grammar{node: join(nodes...)}
}
