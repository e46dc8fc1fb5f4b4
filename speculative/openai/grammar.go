package openai

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// readGrammar returns the grammar of the output, the format that the template may show, and the field that gave them.
func readGrammar(body serving.Object) (g *grammar.Grammar, shown *chat.ResponseFormat, field string) {
	format, shown := readResponseFormat(body)
	switch structured := readStructuredOutputs(body); {
	case format != nil && structured != nil:
		body.Invalid("structured_outputs", "cannot be given with a response_format other than text")
	case format != nil:
		return format, shown, "response_format"
	case structured != nil:
		return structured, nil, "structured_outputs"
	}
	return nil, nil, ""
}

// readResponseFormat reads OpenAI's response_format.
func readResponseFormat(body serving.Object) (*grammar.Grammar, *chat.ResponseFormat) {
	if !body.Has("response_format") {
		return nil, nil
	}
	format := body.Child("response_format")
	defer format.Finish()
	format.Require("type")
	format.Only(map[string]string{"schema": ""}) // llama.cpp takes a schema here
	kind := format.Text("type")
	if kind == "json_schema" {
		format.Require("json_schema")
	} else if format.Has("json_schema") {
		format.Invalid("json_schema", `needs the type to be "json_schema"`)
	}
	named := format.Child("json_schema")
	defer named.Finish()
	return readFormat(format, kind, named)
}

// readFormat reads a format of the given type. Named is the object that has its name and its schema.
func readFormat(format serving.Object, kind string, named serving.Object) (*grammar.Grammar, *chat.ResponseFormat) {
	switch kind {
	case "text":
	case "json_object":
		return format.SchemaGrammar("type", []byte(serving.AnyObject)), &chat.ResponseFormat{}
	case "json_schema":
		if named.Require("name", "schema"); named.Text("name") == "" {
			named.Invalid("name", "must not be empty")
		}
		named.Text("description")
		named.Flag("strict") // a schema is enforced either way
		schema := named.Schema("schema")
		return named.SchemaGrammar("schema", schema), &chat.ResponseFormat{Schema: schema}
	default:
		format.Invalid("type", "is %q; it must be text, json_object or json_schema", kind)
	}
	return nil, nil
}

// readStructuredOutputs reads vLLM's structured_outputs.
func readStructuredOutputs(body serving.Object) *grammar.Grammar {
	if !body.Has("structured_outputs") {
		return nil
	}
	o := body.Child("structured_outputs")
	o.Ignore("disable_fallback") // which concerns only vLLM's choice of grammar backend
	o.Only(map[string]string{
		"disable_any_whitespace": "false", "disable_additional_properties": "false", "whitespace_pattern": "", "grammar": "", "structural_tag": "",
	})
	kinds := slices.DeleteFunc([]string{"json", "regex", "choice"}, func(kind string) bool { return !o.Has(kind) })
	if o.Flag("json_object") {
		kinds = append(kinds, "json_object")
	}
	var schema, pattern string
	var choices []*string
	if !o.Try("json", &schema) {
		schema = string(o.Schema("json"))
	}
	o.Read("regex", "a string", &pattern)
	o.Read("choice", "a list of strings", &choices)
	if o.Finish(); len(kinds) != 1 {
		body.Invalid("structured_outputs", "must have one of json, regex, choice and json_object; it has %s", cmp.Or(strings.Join(kinds, " and "), "none"))
		return nil
	}

	switch kinds[0] {
	case "json":
		return o.SchemaGrammar("json", []byte(schema))
	case "regex":
		return o.Grammar("regex", func() (*grammar.Grammar, error) { return grammar.Regexp(pattern) })
	case "choice":
		return o.Grammar("choice", func() (*grammar.Grammar, error) { return choiceGrammar(choices) })
	}
	return o.SchemaGrammar("json_object", []byte(serving.AnyObject))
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
