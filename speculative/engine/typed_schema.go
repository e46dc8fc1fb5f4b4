package engine

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/eaglet/eaglet/internal/fault"
)

// schemaOf returns the JSON Schema of what encoding/json can read into a t.
func schemaOf(t reflect.Type) ([]byte, error) {
	for t.Kind() == reflect.Pointer && t.Name() == "" { // or null would be an answer
		t = t.Elem()
	}
	known := typeSchemas{
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[json.Number]():     {Type: "number"},
		reflect.TypeFor[json.RawMessage](): {Types: []string{"object", "array", "string", "number", "boolean", "null"}},
	}
	var schema *jsonschema.Schema
	err := known.add(t)
	if err == nil {
		schema, err = jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: known})
	}
	if err == nil {
		err = applyTags(schema, t)
	}
	if err != nil {
		return nil, fault.Errorf(errors.ErrUnsupported, "it cannot be inferred (%s)", strings.ReplaceAll(err.Error(), ": ", ", "))
	}
	return json.Marshal(schema)
}

// typeSchemas overrides jsonschema-go for the types that encoding/json does not read by their kind. A nil entry
// marks a type that has been visited and needs no override.
type typeSchemas map[reflect.Type]*jsonschema.Schema

// add visits t and the types within it. It fails if encoding/json could not read an answer into one of them.
func (s typeSchemas) add(t reflect.Type) error {
	if _, seen := s[t]; seen {
		return nil
	}
	s[t] = nil
	switch kind, pointer := t.Kind(), reflect.PointerTo(t); {
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
		return fmt.Errorf("%v has its own UnmarshalJSON", t)
	case pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		s[t] = &jsonschema.Schema{Type: "string"}
	case kind == reflect.Float32:
		s[t] = &jsonschema.Schema{Type: "number", Minimum: new(-3.4e38), Maximum: new(3.4e38)}
	case kind == reflect.Interface && t.NumMethod() > 0:
		return fmt.Errorf("%v is an interface with methods", t)
	case kind == reflect.Pointer && t.Name() != "":
		return fmt.Errorf("%v is a named pointer", t)
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		return s.add(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if err := s.addField(field); err != nil {
				return fault.In(err, "field %s", field.Name)
			}
		}
	}
	return nil
}

// keywordFirst matches the tags that other libraries take, such as "enum=a,enum=b".
var keywordFirst = regexp.MustCompile(`^\S*=`)

func (s typeSchemas) addField(field reflect.StructField) error {
	tag := field.Tag.Get("json")
	options := strings.Split(tag, ",")
	inner := field.Type
	if inner.Kind() == reflect.Pointer {
		inner = inner.Elem()
	}
	switch {
	case field.Anonymous && (options[0] != "" || inner.Kind() != reflect.Struct):
		return errors.New("an embedded field must be a struct, without a name in its json tag")
	case field.Anonymous && !field.IsExported() && inner != field.Type:
		return errors.New("an embedded pointer must be to an exported struct")
	case tag == "-" || !field.IsExported() && !field.Anonymous:
		return nil
	case slices.Contains(options[1:], "string"):
		return errors.New("its json tag has the option string")
	case keywordFirst.MatchString(field.Tag.Get("jsonschema")):
		return errors.New(`its jsonschema tag can only describe it, and a keyword needs its own tag, such as enum:"a,b"`)
	}
	return s.add(field.Type)
}
