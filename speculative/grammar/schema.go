package grammar

import (
	"github.com/eaglet/eaglet/speculative/grammar/internal/expr"
	jsonschema "github.com/eaglet/eaglet/speculative/grammar/internal/schema"
)

// Schema matches the JSON values that satisfy a JSON Schema, of draft 4 to 2020-12.
//
// A keyword that cannot be enforced is an error that gives its place and wraps
// [errors.ErrUnsupported]. So is a reference to another document, which is never fetched. Annotations
// are ignored, as are keywords and formats that no draft defines. It is an error if no value satisfies the schema.
//
// Values are spelled in fewer ways than JSON allows. Properties come in the schema's order, before any
// that it does not name. White space is bounded, and there is none around the value. An integer has no point
// or exponent, and fits an int64 unless its bounds say otherwise. Any other number fits a float64.
//
// A schema may have 2 MiB and 262,144 JSON values, and nest 256 deep. Its keywords may combine into 1,024
// alternatives for one value. Past these limits, or a few tenths of a second's work, the error also wraps [ErrTooComplex].
func Schema(schema []byte) (*Grammar, error) {
	node, err := jsonschema.Compile(schema)
	if err != nil {
		return nil, err
	}
	return &Grammar{node: node}, nil
}

// AnyJSON matches any JSON value, spelled as for [Schema].
func AnyJSON() *Grammar { return &Grammar{node: jsonschema.Any()} }

// A Property is one member of an object, for call formats that write each argument by itself.
type Property struct {
	Name     string
	Required bool
	// JSON matches the values other than strings, and is nil if there are none.
	JSON *Grammar
	// Text matches the characters of the values that are strings, without quotes or escapes. It is
	// nil if there are none, and otherwise may be given to [Without].
	Text *Grammar
}

// Properties returns, in order, the properties that an object's schema names and allows. Any choice
// of them that has the required ones satisfies the schema. Its errors are those of [Schema]; a keyword
// that ties properties together, such as an anyOf of objects, also wraps [errors.ErrUnsupported].
func Properties(schema []byte) ([]Property, error) {
	compiled, err := jsonschema.Properties(schema)
	if err != nil {
		return nil, err
	}
	unlessEmpty := func(node *expr.Node) *Grammar {
		if node == expr.None {
			return nil
		}
		return &Grammar{node: node}
	}
	properties := make([]Property, len(compiled))
	for i, p := range compiled {
		properties[i] = Property{Name: p.Name, Required: p.Required, JSON: unlessEmpty(p.JSON), Text: unlessEmpty(p.Text)}
	}
	return properties, nil
}
