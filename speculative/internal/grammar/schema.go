package grammar

import (
	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
	jsonschema "github.com/eaglet/eaglet/speculative/internal/grammar/schema"
)

// Schema matches the JSON values that satisfy a JSON Schema.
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
