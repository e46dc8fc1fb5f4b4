// Package pyjinja renders chat templates as jinja2 does under transformers. It runs them on
// github.com/ardanlabs/jinja, after rewriting the constructs that this engine treats differently.
package pyjinja

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/eaglet/eaglet/internal/fault"
)

// maxMacroDepth stops a runaway recursion before it overflows the stack, which Go cannot recover
// from.
const maxMacroDepth = 200

// A Template is safe for concurrent use.
type Template struct{ program *jinja.Template }

// Compile parses source. Every piece of literal text, inside quotes or outside tags, is replaced
// by what literal returns for it. Strings that are only searched for, as by "in" or split, stay as
// they are, so that they still match the variables.
func Compile(source string, literal func(string) string) (_ *Template, err error) {
	defer recoverEngine(&err)
	rewritten, err := rewrite(source, literal)
	if err != nil {
		return nil, err
	}
	program, err := jinja.Compile(rewritten)
	if err != nil {
		// The engine's error is a chain of labels, which begins with its own stage.
		_, cause, _ := strings.Cut(err.Error(), ": ")
		cause, _, _ = strings.Cut(cause, " (kind=") // a number of the engine's own
		return nil, fault.Errorf(err, "the Jinja is malformed (%s)", strings.ReplaceAll(cause, ": ", ", "))
	}
	return &Template{program}, nil
}

// Render runs the template. It sees each variable as encoding/json writes it, keys in that order.
// It stops when ctx ends.
func (t *Template) Render(ctx context.Context, variables map[string]any) (_ string, err error) {
	defer recoverEngine(&err)
	depth, room := 0, MaxPrintedBytes
	scope := map[string]jinja.Value{
		toJSONFilter: jinja.NewCallable("tojson", func(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
			text, err := toJSON(args, options, room)
			room -= len(text)
			return jinja.NewString(text), err
		}),
		stringFilter: function(func(args []jinja.Value) (string, error) { return toString(args, &room) }),
		enterLoop:    function(func([]jinja.Value) (string, error) { return "", ctx.Err() }),
		"strftime_now": function(func(args []jinja.Value) (string, error) {
			if len(args) != 1 || !args[0].IsString() {
				return "", errors.New("strftime_now takes one string")
			}
			return strftime(time.Now(), args[0].AsString())
		}),
		enterMacro: function(func([]jinja.Value) (string, error) {
			if depth++; depth > maxMacroDepth {
				return "", fmt.Errorf("macros nest more than %d deep", maxMacroDepth)
			}
			return "", ctx.Err()
		}),
		leaveMacro: function(func([]jinja.Value) (string, error) {
			depth--
			return "", nil
		}),
	}
	var count ValueCount
	for name, variable := range variables {
		if scope[name], err = toValue(variable, &count); errors.Is(err, ErrTooLong) || ctx.Err() != nil {
			return "", cmp.Or(ctx.Err(), err)
		} else if err != nil {
			return "", fmt.Errorf("the variable %q has no JSON form (%w)", name, err)
		}
	}
	text, err := t.program.RenderValues(scope)
	if room < 0 {
		return "", ErrPrintedTooMuch
	}
	return text, err
}

func function(body func(args []jinja.Value) (string, error)) jinja.Value {
	return jinja.NewCallable("function", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		text, err := body(args)
		return jinja.NewString(text), err
	})
}

// recoverEngine turns a panic into an error: the engine panics on some faulty templates.
func recoverEngine(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the template engine failed (%v)", cause)
	}
}
