package openai

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/grammar"
)

const anyObject = `{"type": "object"}`

// readGrammar returns what the output is held to and the field that says so, or neither.
func readGrammar(body object) (g *grammar.Grammar, field string) {
	switch format, structured := readResponseFormat(body), readStructuredOutputs(body); {
	case format != nil && structured != nil:
		body.invalid("structured_outputs", "cannot be given with a response_format other than text")
	case format != nil:
		return format, "response_format"
	case structured != nil:
		return structured, "structured_outputs"
	}
	return nil, ""
}

// compile builds the grammar of all of a request's choices, within its lane, and reserves its memory.
// The tools are those of the body.
func (s settings) compile(r incoming, prompt *engine.Prompt, tools []chat.Tool) error {
	bytes, err := prompt.Compile(r.Context(), s.request)
	field := s.grammarField
	var ofTool interface{ ToolName() string }
	switch {
	case err == nil:
		return r.held.grow(bytes)
	case r.body.failed(): // the client has left
		return r.body.fault
	case s.request.IgnoreEnd:
		field = "ignore_eos"
	case errors.As(err, &ofTool):
		field = fmt.Sprintf("tools[%d].function.parameters", slices.IndexFunc(tools, func(t chat.Tool) bool { return t.Name == ofTool.ToolName() }))
	case len(tools) > 0 && field != "": // either may be at fault
		return badRequest(err)
	case len(tools) > 0:
		field = "tools"
	}
	r.body.refuseGrammar(field, err)
	return r.body.fault
}

// readResponseFormat reads OpenAI's field.
func readResponseFormat(body object) *grammar.Grammar {
	if !body.has("response_format") {
		return nil
	}
	format := body.child("response_format")
	defer format.finish()
	format.require("type")
	switch kind := format.text("type"); kind {
	case "text":
	case "json_object":
		return format.schemaGrammar("type", []byte(anyObject))
	case "json_schema":
		format.require("json_schema")
		named := format.child("json_schema")
		defer named.finish()
		if named.require("name", "schema"); named.text("name") == "" {
			named.invalid("name", "must not be empty")
		}
		named.text("description")
		named.flag("strict") // a schema is enforced either way
		return named.schemaGrammar("schema", named.schema("schema"))
	default:
		format.invalid("type", "is %q; it must be text, json_object or json_schema", kind)
	}
	return nil
}

// readStructuredOutputs reads vLLM's field.
func readStructuredOutputs(body object) *grammar.Grammar {
	if !body.has("structured_outputs") {
		return nil
	}
	o := body.child("structured_outputs")
	o.ignore("disable_fallback") // to another of vLLM's engines
	o.only(map[string]string{"disable_any_whitespace": "false", "disable_additional_properties": "false"})
	kinds := slices.DeleteFunc([]string{"json", "regex", "choice"}, func(kind string) bool { return !o.has(kind) })
	if o.flag("json_object") {
		kinds = append(kinds, "json_object")
	}
	var schema, pattern string
	var choices []*string
	if !o.try("json", &schema) {
		schema = string(o.schema("json"))
	}
	o.read("regex", "a string", &pattern)
	o.read("choice", "a list of strings", &choices)
	if o.finish(); len(kinds) != 1 {
		body.invalid("structured_outputs", "must have one of json, regex, choice and json_object; it has %s", cmp.Or(strings.Join(kinds, " and "), "none"))
		return nil
	}

	switch kinds[0] {
	case "json":
		return o.schemaGrammar("json", []byte(schema))
	case "regex":
		return o.grammar("regex", func() (*grammar.Grammar, error) { return grammar.Regexp(pattern) })
	case "choice":
		return o.grammar("choice", func() (*grammar.Grammar, error) { return choiceGrammar(choices) })
	}
	return o.schemaGrammar("json_object", []byte(anyObject))
}

func choiceGrammar(choices []*string) (*grammar.Grammar, error) {
	texts := make([]string, len(choices))
	for i, choice := range choices {
		if choice == nil {
			return nil, errors.New("it has a null")
		}
		texts[i] = *choice
	}
	return grammar.Choice(texts...)
}

// schema returns a field as it was written, which keeps the order of its keys.
func (o object) schema(name string) (schema json.RawMessage) {
	if o.read(name, "an object", &schema) && schema[0] != '{' {
		o.invalid(name, "must be an object")
	}
	return schema
}

func (o object) schemaGrammar(name string, schema []byte) *grammar.Grammar {
	return o.grammar(name, func() (*grammar.Grammar, error) { return grammar.Schema(schema) })
}

// grammar builds one unless the request has already failed, and blames the field for an error.
func (o object) grammar(name string, build func() (*grammar.Grammar, error)) *grammar.Grammar {
	if o.failed() {
		return nil
	}
	g, err := build()
	if err != nil {
		o.refuseGrammar(name, err)
	}
	return g
}

func (o object) refuseGrammar(name string, err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		o.unsupported(name, "is not supported: "+err.Error())
	} else {
		o.invalid(name, "cannot be used: %v", err)
	}
}
