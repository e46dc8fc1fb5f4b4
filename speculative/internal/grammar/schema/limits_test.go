package schema_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

// refusals are schemas that cannot be enforced, with the place that the error gives.
var refusals = map[string]string{
	`{"properties":{"a/b":{"uniqueItems":true}}}`:                    "#/properties/a~1b/uniqueItems",
	`{"not":{"uniqueItems":true}}`:                                   "#/not/uniqueItems",
	`{"unevaluatedProperties":false}`:                                "#/unevaluatedProperties",
	`{"items":{"unevaluatedItems":{"type":"null"}}}`:                 "#/items/unevaluatedItems",
	`{"$dynamicRef":"#a"}`:                                           "#/$dynamicRef",
	`{"$recursiveRef":"#"}`:                                          "#/$recursiveRef",
	`{"divisibleBy":2}`:                                              "#/divisibleBy",
	`{"$ref":"https://example.invalid/schema#/a"}`:                   "#/$ref",
	`{"items":{"$ref":"other.json"}}`:                                "#/items/$ref",
	`{"format":"regex"}`:                                             "#/format",
	`{"format":"idn-email","enum":["a"]}`:                            "#/format",
	`{"not":{"format":"date"}}`:                                      "#/not/format",
	`{"oneOf":[{"format":"hostname"},{"format":"ipv4"}]}`:            "/format",
	`{"propertyNames":{"format":"regex"}}`:                           "#/propertyNames/format",
	`{"minProperties":2}`:                                            "#/minProperties",
	`{"not":{"additionalProperties":{"type":"null"}}}`:               "#/not/additionalProperties",
	`{"multipleOf":1e-20}`:                                           "#/multipleOf",
	`{"maximum":1e999999999}`:                                        "#/maximum",
	`{"pattern":"(a)\\1"}`:                                           "#/pattern",
	`{"pattern":"(?<!a)b"}`:                                          "#/pattern",
	`{"pattern":"\\bword"}`:                                          "#/pattern",
	`{"pattern":"(?i)a"}`:                                            "#/pattern",
	`{"pattern":"\\Aa\\z"}`:                                          "#/pattern",
	`{"pattern":"[[:alpha:]]"}`:                                      "#/pattern",
	`{"pattern":"\\p{Emoji}"}`:                                       "#/pattern",
	`{"pattern":"^((?!ab).)*$"}`:                                     "#/pattern",
	`{"pattern":"a{,3}"}`:                                            "#/pattern",
	`{"patternProperties":{"(a":{}}}`:                                "#/patternProperties",
	`{"if":{"pattern":"a**"},"then":false}`:                          "#/if/pattern",
	`{"oneOf":[{"items":{"$ref":"x"},"minItems":1},{"items":{}}]}`:   "#/oneOf/0/items/$ref",
	`{"required":["a"],"allOf":[{"properties":{"a":{"$ref":"x"}}}]}`: "#/allOf/0/properties/a/$ref",
}

func TestWhatCannotBeEnforcedIsRefusedByName(t *testing.T) {
	for schema, place := range refusals {
		_, err := grammar.Schema([]byte(schema))
		assert.ErrorIs(t, err, errors.ErrUnsupported, schema)
		assert.ErrorContains(t, err, place+" cannot be enforced", schema)
	}
}

func TestBadSchemasAreErrors(t *testing.T) {
	for schema, message := range map[string]string{
		``:                                    "not JSON",
		`{"type":"null"} 1`:                   "not JSON",
		"{\"const\":\"\xff\"}":                "not UTF-8",
		`{"const":"\ud800"}`:                  "lone surrogate",
		`{"type":"null","type":"string"}`:     "#/type is given twice",
		`[]`:                                  "the schema must be an object",
		`{"properties":{"a":"string"}}`:       "#/properties/a must be an object",
		`{"properties":[]}`:                   "#/properties must be an object",
		`{"type":"text"}`:                     `#/type must name`,
		`{"required":true}`:                   "#/required must be an array",
		`{"required":[1]}`:                    "#/required/0 must be a string",
		`{"anyOf":[]}`:                        "#/anyOf must have a schema",
		`{"minLength":-1}`:                    "#/minLength must be a whole number",
		`{"maxItems":1.5}`:                    "#/maxItems must be a whole number",
		`{"minimum":"1"}`:                     "#/minimum must be a number",
		`{"multipleOf":0}`:                    "#/multipleOf must be above zero",
		`{"uniqueItems":1}`:                   "#/uniqueItems must be true or false",
		`{"$ref":"#/$defs/a"}`:                "#/$ref must name one part",
		`{"$ref":"#"}`:                        "#/$ref leads back to its own schema",
		`{"anyOf":[{"not":{"$ref":"#"}},{}]}`: "leads back to its own schema",
		`false`:                               "no value",
		`{"enum":[]}`:                         "no value",
		`{"type":"integer","minimum":0.1,"maximum":0.9}`:                     "no value",
		`{"type":"integer","minimum":1,"maximum":6,"multipleOf":7}`:          "no value",
		`{"type":"string","pattern":"^(aa)*$","minLength":3,"maxLength":3}`:  "no value",
		`{"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}}`: "no value",
	} {
		_, err := grammar.Schema([]byte(schema))
		assert.ErrorContains(t, err, message, schema)
		assert.NotErrorIs(t, err, errors.ErrUnsupported, schema)
	}
}

// times joins n copies of a format with commas. In each, <i> is its index and <j> the next.
func times(n int, format string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = strings.NewReplacer("<i>", fmt.Sprint(i), "<j>", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(parts, ",")
}

func chain(n int, format, last string) string {
	return fmt.Sprintf(`{"$ref":"#/$defs/0","$defs":{%s,"%d":%s}}`, times(n, `"<i>":`+format), n, last)
}

const toNext = `{"$ref":"#/$defs/<j>"}`

// These are at the limits of Moonshot's and OpenAI's dialects or beyond, or would be huge if written out.
func TestLargeSchemasCompile(t *testing.T) {
	const branch = `{"type":"object","properties":{"x":{"type":"string"},"kind":{"const":"k<i>"}},"required":["x","kind"],"additionalProperties":false}`
	for name, large := range map[string][2]string{
		"deep":       {strings.Repeat(`{"properties":{"a":{"anyOf":[`, 60) + `{}` + strings.Repeat(`]}}}`, 60), strings.Repeat(`{"a":`, 60) + "1" + strings.Repeat("}", 60)},
		"properties": {`{"properties":{` + times(5000, `"p<i>":{"type":"integer","minimum":<i>}`) + `},"required":["p7"]}`, `{"p7":7,"p4999":4999}`},
		"required":   {`{"properties":{` + times(5000, `"p<i>":{"type":"null"}`) + `},"required":[` + times(5000, `"p<i>"`) + `]}`, `{` + times(5000, `"p<i>":null`) + `}`},
		"enum":       {`{"type":["string","integer"],"enum":[` + times(5000, `"v<i>",<i>`) + `]}`, `"v4999"`},
		"anyOf":      {`{"anyOf":[` + times(1000, branch) + `]}`, `{"x":"","kind":"k999"}`},
		"oneOf":      {`{"oneOf":[` + times(500, branch) + `]}`, `{"x":"","kind":"k499"}`},
		"constants":  {`{"oneOf":[` + times(500, `{"const":"k<i>"}`) + `]}`, `"k499"`},
		"conditions": {`{"required":["k"],"allOf":[` + times(40, `{"if":{"properties":{"k":{"const":<i>}}},"then":{"required":["p<i>"]}}`) + `],"type":"object"}`, `{"k":39,"p39":1}`},
		"counts":     {`{"maxItems":1e9,"items":{"maxLength":1e30,"minLength":1}}`, `["a"]`},
		"shared":     {chain(60, `{"prefixItems":[`+toNext+`,`+toNext+`]}`, "false"), `[[],[[]]]`},
		"repeated":   {chain(60, `{"allOf":[`+toNext+`,{"anyOf":[`+toNext+`,`+toNext+`]}]}`, `{"minLength":1}`), `"a"`},
	} {
		t.Run(name, func(t *testing.T) { assert.True(t, byBytes.takes(t, compile(t, large[0]), large[1])) })
	}
}

func TestSchemasPastALimitAreRefused(t *testing.T) {
	for name, past := range map[string][2]string{
		"bytes":        {`{"title":"` + strings.Repeat("a", 2<<20) + `"}`, "more than 2097152 bytes"},
		"values":       {`{"enum":[` + strings.Repeat("0,", 1<<18) + `0]}`, "more than 262144 JSON values"},
		"nesting":      {strings.Repeat(`{"not":`, 300) + `{}` + strings.Repeat(`}`, 300), "nests more than 256"},
		"references":   {chain(300, toNext, "{}"), "$ref is too complex, since more than 256"},
		"allOf":        {`{"allOf":[` + times(40, `{"anyOf":[{"required":["a<i>"]},{"required":["b<i>"]}]}`) + `]}`, "#/allOf is too complex"},
		"not":          {`{"not":{"anyOf":[` + times(40, `{"required":["a<i>","b<i>"]}`) + `]}}`, "#/not/anyOf is too complex"},
		"oneOf":        {`{"oneOf":[` + times(40, `{"required":["a<i>","b<i>"]}`) + `]}`, "#/oneOf is too complex"},
		"dependencies": {`{"dependentRequired":{` + times(40, `"a<i>":["b<i>"]`) + `}}`, "#/dependentRequired is too complex"},
		"branches":     {`{"oneOf":[` + times(5000, `{"const":"<i>"}`) + `]}`, "steps to compile"},
		"uniqueItems":  {`{"uniqueItems":true,"items":{"enum":[` + times(30, `"<i>"`) + `]}}`, "#/uniqueItems is too complex"},
		"contains":     {`{"contains":{"const":1},"minContains":1e8}`, "#/contains is too complex"},
		"multipleOf":   {`{"multipleOf":1000003}`, "#/multipleOf is too complex"},
		"pattern":      {`{"pattern":"^[ab]*a[ab]{30}$","minLength":100000001,"maxLength":100000001}`, "#/pattern is too complex"},
		"key patterns": {`{"patternProperties":{` + times(40, `"-<i>-":{"minimum":<i>}`) + `}}`, "#/patternProperties/"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := grammar.Schema([]byte(past[0]))
			assert.ErrorIs(t, err, grammar.ErrTooComplex)
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, past[1])
		})
	}
}

// walkIfItCompiles checks that a grammar has no dead end, and gives only JSON.
func walkIfItCompiles(t *testing.T, schema []byte) {
	g, err := grammar.Schema(schema)
	if err != nil {
		return
	}
	m, err := byBytes.vocabulary.NewMask(g)
	if errors.Is(err, grammar.ErrTooComplex) {
		return
	}
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(5, 5))
	for range 3 {
		if text, ended := byBytes.walk(t, m, random, nil); ended {
			require.True(t, json.Valid([]byte(text)), text)
		}
	}
}

func FuzzSchema(f *testing.F) {
	for _, example := range examples {
		f.Add([]byte(example[0]))
	}
	for schema := range refusals {
		f.Add([]byte(schema))
	}
	f.Fuzz(func(t *testing.T, schema []byte) {
		walkIfItCompiles(t, schema)
		_, _ = core.Properties(schema)
	})
}

func FuzzPattern(f *testing.F) {
	for _, pattern := range []string{`^[\w-.]{2,}\u{1F600}\p{Lu}$`, `(?=a|\d)(?!.*b$)[^\s\x41-\u00e9]+?`, `(?<n>^a|\cJ){0,3}\uD83D\uDE00`} {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		walkIfItCompiles(t, []byte(`{"type":"string","pattern":`+quoteAll(pattern)[0]+`}`))
	})
}
