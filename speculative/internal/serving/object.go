package serving

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// An Object is a JSON object of a request. Reading a field removes it, so those that are
// left at the end are unknown. A null counts as absent. Only the request's first fault is kept.
type Object struct {
	path   string // such as "messages[2]."
	fields pyjson.Object
	*parsing
}

// parsing is what the objects of one body share.
type parsing struct {
	ctx     context.Context
	fault   error
	unknown map[unknownField]bool

	// textBytes is the size of the body without the images that have been read.
	textBytes    int
	maxTextBytes int64
	// maxImages is 0 if the model takes none.
	images, maxImages int
	// fetched has files by URL, and is nil if there is no fetcher. The URLs that it lacks are in links.
	fetched map[string][]byte
	links   []link
}

func parseObject(ctx context.Context, text []byte, maxTextBytes int64) (Object, error) {
	body := Object{parsing: &parsing{ctx: ctx, unknown: map[unknownField]bool{}, maxTextBytes: maxTextBytes}}
	sent := len(text)
	if sent > 0 && text[0] >= utf8.RuneSelf { // it may begin with a byte-order mark, of UTF-8 or UTF-16
		text = pyjson.Text(text)
	}
	body.textBytes = min(sent, len(text))
	switch rest := outline(text); {
	case int64(min(sent, len(rest))) > maxTextBytes:
		return body, body.tooMuchText()
	case !utf8.Valid(rest):
		return body, Errorf(http.StatusBadRequest, "invalid_json", "the body is not UTF-8")
	case !json.Valid(rest):
		return body, Errorf(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v", json.Unmarshal(rest, new(any)))
	}
	if text = bytes.TrimLeft(text, pyjson.Space); text[0] != '{' {
		return body, Errorf(http.StatusBadRequest, "invalid_json", "the body must be a JSON object")
	}
	body.fields = splitObject(text)
	return body, nil
}

func (p *parsing) tooMuchText() error {
	return tooLarge("the body, without its images, is", p.maxTextBytes)
}

// decode is [json.Unmarshal] for a part of the body. What it makes shares no memory with the body.
func decode(text []byte, into any) error {
	switch into := into.(type) {
	case *json.RawMessage:
		*into = slices.Clone(text)
		return nil
	case *string:
		if text[0] != '"' {
			return errors.New("not a string")
		}
		*into = unquote(text)
		return nil
	}
	return json.Unmarshal(text, into)
}

// Failed reports whether reading may stop, because of a fault or because the client has left.
func (p *parsing) Failed() bool {
	if p.fault == nil && p.ctx.Err() != nil {
		p.fault = Unavailable(p.ctx.Err().Error())
	}
	return p.fault != nil
}

func (o Object) refuse(name, code, format string, args ...any) {
	if o.fault == nil {
		fault := Errorf(http.StatusBadRequest, code, "%s "+format, append([]any{own(o.path + name)}, args...)...)
		fault.Param, o.fault = o.path+name, fault
	}
}

// Invalid refuses the request with a message that begins with the field's name. The name and the format are
// logged, so text from the request belongs in args.
func (o Object) Invalid(name, format string, args ...any) {
	o.refuse(name, "invalid_value", format, args...)
}

// Unsupported is like Invalid, but for a valid request that this server does not support.
func (o Object) Unsupported(name, format string, args ...any) {
	o.refuse(name, "unsupported_parameter", format, args...)
}

// Has reports whether the field is there, and has not been read.
func (o Object) Has(name string) bool { return o.fields.Has(name) }

// Raw returns a copy of a field as it was written, or nil, and leaves it to be read.
func (o Object) Raw(name string) json.RawMessage { return slices.Clone(o.fields[name]) }

// Fields returns the fields that have not been read. Their values are parts of the body, which
// stays in memory for as long as they do.
func (o Object) Fields() pyjson.Object { return maps.Clone(o.fields) }

// Path returns a field's name as errors give it.
func (o Object) Path(name string) string { return o.path + name }

// IsObject reports whether the field is an object.
func (o Object) IsObject(name string) bool { return o.Has(name) && o.fields[name][0] == '{' }

// Require refuses an object that lacks any of the fields.
func (o Object) Require(names ...string) {
	for _, name := range names {
		if !o.Has(name) {
			o.refuse(name, "missing_required_parameter", "is required")
		}
	}
}

// Read decodes a field, which must be what want describes, and reports whether it did.
func (o Object) Read(name, want string, into any) bool {
	defer o.Ignore(name)
	if !o.Has(name) || o.Failed() {
		return false
	}
	err := decode(o.fields[name], into)
	if err != nil {
		o.Invalid(name, "must be %s", own(want))
	}
	return err == nil
}

// Try is like Read, but for a field with several forms. If the field has another form, Try leaves it unread.
func (o Object) Try(name string, into any) bool {
	if !o.Has(name) || o.Failed() || decode(o.fields[name], into) != nil {
		return false
	}
	o.Ignore(name)
	return true
}

// Text returns a string, or "" if there is none.
func (o Object) Text(name string) (text string) {
	o.Read(name, "a string", &text)
	return text
}

// AnyText returns a string, or the JSON of any other value.
func (o Object) AnyText(name string) (text string) {
	if !o.Try(name, &text) && o.Has(name) {
		text = string(o.fields[name])
	}
	o.Ignore(name)
	return text
}

// Flag returns a boolean, or false if there is none.
func (o Object) Flag(name string) (set bool) {
	o.Read(name, "true or false", &set)
	return set
}

// Child returns a field that is an object, or an empty object if the field is absent.
func (o Object) Child(name string) Object {
	defer o.Ignore(name)
	return o.child(name, o.fields[name])
}

func (o Object) child(name string, text []byte) Object {
	child := Object{path: o.path + name + ".", parsing: o.parsing}
	switch {
	case text == nil || string(text) == "null" || o.Failed():
	case text[0] == '{':
		child.fields = splitObject(text)
	default:
		o.Invalid(name, "must be an object")
	}
	return child
}

// Children yields the objects of a list, up to the first fault, and finishes each.
func (o Object) Children(name, want string) iter.Seq[Object] {
	text := o.fields[name]
	if !o.Has(name) {
		text = []byte("[]")
	}
	o.Ignore(name)
	return func(yield func(Object) bool) {
		if text[0] != '[' {
			o.Invalid(name, "must be %s", own(want))
			return
		}
		i := 0
		for item := range elements(text) {
			child := o.child(name+"["+strconv.Itoa(i)+"]", item)
			if o.Failed() || !yield(child) {
				return
			}
			child.Finish()
			i++
		}
	}
}

// Ignore marks fields as read. It is for those that cannot change the output.
func (o Object) Ignore(names ...string) {
	for _, name := range names {
		delete(o.fields, name)
	}
}

// Err finishes the body, and returns its first fault.
func (o Object) Err() error {
	o.Finish()
	switch {
	case int64(o.textBytes) > o.maxTextBytes && o.fault == nil:
		return o.tooMuchText()
	case len(o.links) > 0 && o.fault == nil:
		return errUnfetched
	}
	return o.fault
}
