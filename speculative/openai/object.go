package openai

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// An object is a JSON object of a request. Reading a field removes it, so those that are
// left at the end are unknown. A null counts as absent. Only the request's first fault is kept.
type object struct {
	path   string // such as "messages[2]."
	fields pyjson.Object
	*parsing
}

// parsing is what the objects of one body share.
type parsing struct {
	ctx   context.Context
	fault error
}

func parseObject(ctx context.Context, text []byte) (object, error) {
	body := object{parsing: &parsing{ctx: ctx}}
	text = pyjson.Text(text)
	err := json.Unmarshal(text, &body.fields)
	switch {
	case !utf8.Valid(text):
		return body, errorf(http.StatusBadRequest, "invalid_json", "the body is not UTF-8")
	case errors.As(err, new(*json.SyntaxError)):
		return body, errorf(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v", err)
	case body.fields == nil:
		return body, errorf(http.StatusBadRequest, "invalid_json", "the body must be a JSON object")
	}
	return body, nil
}

// failed reports whether reading may stop, because of a fault or because the client has left.
func (p *parsing) failed() bool {
	if p.fault == nil && p.ctx.Err() != nil {
		p.fault = unavailable(p.ctx.Err().Error())
	}
	return p.fault != nil
}

func (o object) refuse(name, code, complaint string) {
	if o.fault == nil {
		o.fault = &apiError{status: http.StatusBadRequest, code: code, param: o.path + name, message: o.path + name + " " + complaint}
	}
}

func (o object) invalid(name, format string, args ...any) {
	o.refuse(name, "invalid_value", fmt.Sprintf(format, args...))
}

func (o object) unsupported(name, complaint string) {
	o.refuse(name, "unsupported_parameter", complaint)
}

func (o object) has(name string) bool { return o.fields.Has(name) }

func (o object) require(names ...string) {
	for _, name := range names {
		if !o.has(name) {
			o.refuse(name, "missing_required_parameter", "is required")
		}
	}
}

// read decodes a field, which must be what want describes, and reports whether it did.
func (o object) read(name, want string, into any) bool {
	defer o.ignore(name)
	if !o.has(name) || o.failed() {
		return false
	}
	err := json.Unmarshal(o.fields[name], into)
	if err != nil {
		o.invalid(name, "must be %s", want)
	}
	return err == nil
}

// try is read for a field with several forms: it leaves one that has another.
func (o object) try(name string, into any) bool {
	if !o.has(name) || o.failed() || json.Unmarshal(o.fields[name], into) != nil {
		return false
	}
	o.ignore(name)
	return true
}

func (o object) text(name string) (text string) {
	o.read(name, "a string", &text)
	return text
}

// anyText returns a string, or the JSON of any other value.
func (o object) anyText(name string) (text string) {
	if !o.try(name, &text) && o.has(name) {
		text = string(o.fields[name])
	}
	o.ignore(name)
	return text
}

func (o object) flag(name string) (set bool) {
	o.read(name, "true or false", &set)
	return set
}

// child returns an object without fields if there is none.
func (o object) child(name string) object {
	child := object{path: o.path + name + ".", parsing: o.parsing}
	o.read(name, "an object", &child.fields)
	return child
}

// children yields the objects of a list, up to the first fault, and finishes each.
func (o object) children(name, want string) iter.Seq[object] {
	text := o.fields[name]
	if !o.has(name) {
		text = []byte("[]")
	}
	o.ignore(name)
	return func(yield func(object) bool) {
		items := json.NewDecoder(bytes.NewReader(text))
		if opening, _ := items.Token(); opening != json.Delim('[') {
			o.invalid(name, "must be %s", want)
		}
		for i := 0; !o.failed() && items.More(); i++ {
			indexed := fmt.Sprintf("%s[%d]", name, i)
			child := object{path: o.path + indexed + ".", parsing: o.parsing}
			if items.Decode(&child.fields) != nil {
				o.invalid(indexed, "must be an object")
			} else if !yield(child) {
				return
			}
			child.finish()
		}
	}
}

// ignore passes fields that cannot change the output.
func (o object) ignore(names ...string) {
	for _, name := range names {
		delete(o.fields, name)
	}
}

// only passes fields whose feature is missing, if they have the one value, in JSON, that asks nothing of it.
func (o object) only(neutral map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(neutral)) {
		const longestNeutral = 1024 // more is not worth decoding
		if len(o.fields[name]) > longestNeutral {
			o.unsupported(name, "is supported only as "+neutral[name])
		}
		var got, want any
		if !o.read(name, neutral[name], &got) {
			continue
		}
		if fields, isObject := got.(map[string]any); isObject {
			maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
		}
		if json.Unmarshal([]byte(neutral[name]), &want) != nil || !reflect.DeepEqual(got, want) {
			o.unsupported(name, "is supported only as "+neutral[name])
		}
	}
}

// finish refuses any field that was not read.
func (o object) finish() {
	var unread []string
	for name := range o.fields {
		if o.has(name) {
			unread = append(unread, name)
		}
	}
	if len(unread) > 0 {
		o.unsupported(slices.Min(unread), "is not supported")
	}
}

// err finishes the body, and returns its first fault.
func (o object) err() error {
	o.finish()
	return o.fault
}
