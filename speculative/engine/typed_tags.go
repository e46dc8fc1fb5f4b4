package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/eaglet/eaglet/internal/fault"
)

// A keywordTag is a struct tag that sets the JSON Schema keyword of the same name.
type keywordTag struct {
	name string
	// types are the JSON types that the keyword restricts.
	types []string
	set   func(s *jsonschema.Schema, value string) error
}

func keywordTags() []keywordTag {
	text, number, list := []string{"string"}, []string{"number", "integer"}, []string{"array"}
	return []keywordTag{
		{"enum", slices.Concat(text, number), setEnum},
		{"pattern", text, func(s *jsonschema.Schema, v string) error { s.Pattern = v; return nil }},
		{"format", text, func(s *jsonschema.Schema, v string) error { s.Format = v; return nil }},
		{"minLength", text, func(s *jsonschema.Schema, v string) error { return tighten(&s.MinLength, v, raise) }},
		{"maxLength", text, func(s *jsonschema.Schema, v string) error { return tighten(&s.MaxLength, v, lower) }},
		{"minimum", number, func(s *jsonschema.Schema, v string) error { return tighten(&s.Minimum, v, raise) }},
		{"maximum", number, func(s *jsonschema.Schema, v string) error { return tighten(&s.Maximum, v, lower) }},
		{"minItems", list, func(s *jsonschema.Schema, v string) error { return tighten(&s.MinItems, v, raise) }},
		{"maxItems", list, func(s *jsonschema.Schema, v string) error { return tighten(&s.MaxItems, v, lower) }},
	}
}

// applyTags adds the keyword tags of all the fields within t to its inferred schema.
func applyTags(s *jsonschema.Schema, t reflect.Type) error {
	if s == nil { // t is not read by its kind
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer:
		return applyTags(s, t.Elem())
	case reflect.Slice, reflect.Array:
		return applyTags(s.Items, t.Elem())
	case reflect.Map:
		return applyTags(s.AdditionalProperties, t.Elem())
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			tag := field.Tag.Get("json")
			name, _, _ := strings.Cut(tag, ",")
			property := s.Properties[cmp.Or(name, field.Name)]
			if property == nil || tag == "-" || field.Anonymous || !field.IsExported() {
				continue
			}
			if err := cmp.Or(applyFieldTags(property, field.Tag), applyTags(property, field.Type)); err != nil {
				return fault.In(err, "field %s", field.Name)
			}
		}
	}
	return nil
}

func applyFieldTags(field *jsonschema.Schema, tags reflect.StructTag) error {
	for _, keyword := range keywordTags() {
		value, given := tags.Lookup(keyword.name)
		if !given {
			continue
		}
		s := field
		for s != nil && !allowsAny(s, keyword.types...) { // a list passes the keyword on to its items
			s = s.Items
		}
		if s == nil {
			return fault.Errorf(errors.ErrUnsupported, "the tag %s does not apply to its type", keyword.name)
		}
		if keyword.set(s, value) != nil {
			return fault.Errorf(errors.ErrUnsupported, "the tag %s has the invalid value %q", keyword.name, value)
		}
	}
	return nil
}

func allowsAny(s *jsonschema.Schema, types ...string) bool {
	return slices.ContainsFunc(types, func(t string) bool { return s.Type == t || slices.Contains(s.Types, t) })
}

func setEnum(s *jsonschema.Schema, values string) error {
	for text := range strings.SplitSeq(values, ",") {
		var value any = strings.TrimSpace(text)
		if !allowsAny(s, "string") {
			var number json.Number
			if err := json.Unmarshal([]byte(text), &number); err != nil {
				return err
			}
			value = number
		}
		s.Enum = append(s.Enum, value)
	}
	if allowsAny(s, "null") {
		s.Enum = append(s.Enum, nil)
	}
	return nil
}

// These are the directions in which a bound may move.
const raise, lower = 1, -1

// tighten sets a bound, unless the Go type has a stricter one, as an int8 or an array may.
func tighten[N int | float64](bound **N, text string, direction int) error {
	var value N
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return err
	}
	if *bound == nil || cmp.Compare(value, **bound) == direction {
		*bound = &value
	}
	return nil
}
