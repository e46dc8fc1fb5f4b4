package serving

import (
	"encoding/json"
	"errors"

	"github.com/eaglet/eaglet/speculative/grammar"
)

// AnyObject is the schema of a JSON object with any members.
const AnyObject = `{"type": "object"}`

// Schema returns a field as it was written, which keeps the order of its keys.
func (o Object) Schema(name string) (schema json.RawMessage) {
	if o.Read(name, "an object", &schema) && schema[0] != '{' {
		o.Invalid(name, "must be an object")
	}
	return schema
}

// SchemaGrammar is Grammar for a JSON Schema.
func (o Object) SchemaGrammar(name string, schema []byte) *grammar.Grammar {
	return o.Grammar(name, func() (*grammar.Grammar, error) { return grammar.Schema(schema) })
}

// Grammar builds one unless the request has already failed, and blames the field for an error.
func (o Object) Grammar(name string, build func() (*grammar.Grammar, error)) *grammar.Grammar {
	if o.Failed() {
		return nil
	}
	g, err := build()
	if err != nil {
		o.refuseGrammar(name, err)
	}
	return g
}

func (o Object) refuseGrammar(name string, err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		o.Unsupported(name, "is not supported: %v", err)
	} else {
		o.Invalid(name, "cannot be used: %v", err)
	}
}
