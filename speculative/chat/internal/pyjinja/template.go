// Package pyjinja renders chat templates as jinja2 does in the sandbox of transformers. A rendering has
// jinja2's text or is an error: whatever is not implemented exactly is refused.
//
// A template is compiled to closures. Compiling and rendering fail by a panic with a [failure], which
// the exported functions turn into their error.
package pyjinja

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/eaglet/eaglet/internal/fault"
)

// A Template is safe for concurrent use.
type Template struct {
	body block
	mark func(string) string
	now  func() time.Time
}

// A Literal is a variable that counts as the template's own text.
type Literal string

// Compile parses source. When the template is rendered, each run of its own text is replaced by what mark returns
// for it. Its own text is what stands outside tags, in quotes or in a [Literal], however it is later cut or joined.
func Compile(source string, mark func(string) string) (_ *Template, err error) {
	p := new(parser)
	defer catch(&err, &p.line)
	p.tokens = lex(source, &p.line)
	return &Template{body: p.template(), mark: mark, now: time.Now}, nil
}

// A run is the state of one rendering.
type run struct {
	ctx       context.Context
	now       func() time.Time
	variables map[string]value
	line      int
	depth     int // of macros
	room      int // what is left of MaxPrintedBytes
	given     int // the bytes of the variables as JSON
	steps     int
}

// Render runs the template. It sees each variable as encoding/json writes it, keys in that order.
// It stops when ctx ends.
func (t *Template) Render(ctx context.Context, variables map[string]any) (_ string, err error) {
	r := &run{ctx: ctx, now: t.now, variables: make(map[string]value, len(variables)), room: MaxPrintedBytes}
	var count ValueCount
	for name, variable := range variables {
		if r.variables[name], err = r.decode(variable, &count); errors.Is(err, ErrTooLong) || ctx.Err() != nil {
			return "", cmp.Or(ctx.Err(), err)
		} else if err != nil {
			return "", fmt.Errorf("the variable %q has no JSON form (%w)", name, err)
		}
	}
	defer catch(&err, &r.line)
	var rendered builder
	t.body.run(&scope{run: r}, &rendered)
	var marked strings.Builder
	marked.Grow(rendered.len())
	for text, own := range rendered.str().runs() {
		if own {
			text = t.mark(text)
		}
		marked.WriteString(text)
	}
	return marked.String(), nil
}

// A failure ends compiling or rendering.
type failure struct {
	err     error
	hasLine bool
}

// fail reports a fault of the current line. It has a result so that it can end a function.
func fail(format string, args ...any) value { panic(failure{fmt.Errorf(format, args...), true}) }

// refuse reports something that is sound Jinja, but is not done here.
func refuse(format string, args ...any) value {
	panic(failure{fault.Errorf(errors.ErrUnsupported, "%s is not supported", fmt.Sprintf(format, args...)), true})
}

// abort reports an error that no line is to blame for.
func abort(err error) value { panic(failure{err: err}) }

func catch(err *error, line *int) {
	switch f := recover().(type) {
	case nil:
	case failure:
		if *err = f.err; f.hasLine {
			*err = fault.In(f.err, "line %d", *line)
		}
	default:
		panic(f)
	}
}
