package schema_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

const (
	draft4 = `"$schema":"http://json-schema.org/draft-04/schema#",`
	draft7 = `"$schema":"http://json-schema.org/draft-07/schema#",`
)

// examples are schemas, each with instances that white space separates. Some are valid and some are not.
var examples = map[string][2]string{
	"types":           {`{"type":["integer","null"]}`, `1 -7 null 1.5 "1" true [] {}`},
	"constants":       {`{"enum":["a\"\n\u0001é",1.50,null,[1,{"x":2}],{"b":1,"a":[]}]}`, `"a\"\n\u0001é" "a" 1.5 1.50 1 null [1,{"x":2}] [1] {"b":1,"a":[]} {"b":1}`},
	"filtered enum":   {`{"enum":["a","bb","cc",3,4.5],"type":["string","integer"],"minLength":2,"pattern":"b"}`, `"a" "bb" "cc" 3 4.5`},
	"lengths":         {`{"type":"string","minLength":2,"maxLength":3}`, `"a" "😀" "\ud83d\ude00" "😀é" "\n\\\"" "abcd" "\u00e9b"`},
	"properties":      {`{"properties":{"b":{"type":"null"},"a":false},"required":["b","z"],"additionalProperties":{"type":"integer"}}`, `{"b":null,"z":1} {"b":null,"z":1,"q":2} {"b":null} {"b":null,"z":1,"a":1} {"b":null,"z":null} {"b":null,"z":1,"b":1} 3`},
	"key patterns":    {`{"type":"object","properties":{"xy":{"minimum":2}},"patternProperties":{"^x":{"type":"integer"},"y$":{"maximum":5}},"additionalProperties":false}`, `{"xy":2} {"xy":6} {"xy":2.5} {"x":9,"y":0.5} {"x-y":6} {"z":1}`},
	"key names":       {`{"type":"object","propertyNames":{"format":"uuid"},"minProperties":1,"maxProperties":2}`, `{} {"a":1} {"123e4567-e89b-12d3-a456-426614174000":1}`},
	"counted members": {`{"properties":{"a":{},"b":{},"c":{},"d":{}},"additionalProperties":false,"minProperties":2,"maxProperties":3}`, `{"a":1} {"a":1,"d":1} {"b":1,"c":1,"d":1} {"a":1,"b":1,"c":1,"d":1}`},
	"tuple":           {`{"type":"array","prefixItems":[{"type":"null"},{"type":"string"}],"items":{"type":"integer"},"minItems":1,"maxItems":4}`, `[] [null] [null,"",1,2] [null,"",1,2,3] [null,1] [null,"",""]`},
	"older tuple":     {`{` + draft7 + `"items":[{"type":"null"}],"additionalItems":false}`, `[] [null] [null,null] [1]`},
	"contains":        {`{"type":"array","contains":{"const":1},"minContains":2,"maxContains":3,"items":{"type":"integer"}}`, `[1] [1,2,1] [1,1,1] [1,1,0,1,1]`},
	"unique enum":     {`{"type":"array","items":{"enum":["r","w","x",1]},"uniqueItems":true}`, `[] ["x","r",1] ["r","w","r"] [1,1]`},
	"one unique item": {`{"uniqueItems":true,"maxItems":1}`, `[] ["a"] [1,2]`},
	"older bounds":    {`{` + draft4 + `"minimum":1,"exclusiveMinimum":true,"maximum":2,"exclusiveMaximum":false}`, `1 1.0 1.001 2 2.0 2.001`},
	"cents":           {`{"type":"number","multipleOf":0.01,"minimum":0}`, `0 0.07 19.99 19.990 19.991 -1`},
	"hours":           {`{"type":"integer","multipleOf":3600}`, `0 3600 -7200 360 3601 86400`},
	"recursion":       {`{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"],"additionalProperties":false}`, `{"next":null} {"next":{"next":{"next":null}}} {"next":{}}`},
	"endless branch":  {`{"anyOf":[{"$ref":"#/$defs/a"},{"const":1}],"$defs":{"a":{"type":"array","minItems":1,"items":{"$ref":"#/$defs/a"}}}}`, `1 [] [[]]`},
	"two recursions":  {`{"allOf":[{"$ref":"#/$defs/a"},{"not":{"$ref":"#/$defs/b"}}],"$defs":{"a":{"type":"array","maxItems":2,"items":{"$ref":"#/$defs/a"}},"b":{"maxItems":1,"items":{"$ref":"#/$defs/b"}}}}`, `[] [[[]]] [[[],[]]] [[],[]] [[],[],[]]`},
	"pointers":        {`{"prefixItems":[{"$ref":"#/$defs/a~1b~0"},{"$ref":"#/$defs/c%25d/anyOf/1"}],"$defs":{"a/b~":{"const":1},"c%d":{"anyOf":[{},{"const":2}]}}}`, `[1,2] [2] [1,1]`},
	"identifiers": {`{"$id":"https://example.invalid/a/root","prefixItems":[{"$ref":"b/inner"},{"$ref":"#two"},{"$ref":"https://example.invalid/a/b/inner#two"}],
		"$defs":{"x":{"$anchor":"two","const":2},"y":{"$id":"b/inner","$ref":"#/$defs/x","$defs":{"x":{"const":1},"z":{"$anchor":"two","const":3}}}}}`, `[1,2,3] [2] [1,3] [1,2,2]`},
	"older anchor":      {`{` + draft4 + `"items":{"$ref":"#a"},"definitions":{"x":{"id":"#a","type":"null"}}}`, `[null] [1]`},
	"beside $ref":       {`{"$ref":"#/$defs/a","maximum":1,"$defs":{"a":{"type":"integer"}}}`, `1 2 0.5`},
	"beside older $ref": {`{` + draft7 + `"items":{"$ref":"#/definitions/a","maximum":1},"definitions":{"a":{"type":"integer"}}}`, `[1] [2] [0.5]`},
	"one of numbers":    {`{"oneOf":[{"type":"integer"},{"type":"number","maximum":2}]}`, `1 1.0 1.5 2.5 3`},
	"one of formats":    {`{"oneOf":[{"type":"string","format":"date"},{"type":"string","format":"date-time"}]}`, `"2024-02-29" "2024-02-29T00:00:00Z" "x"`},
	"one of keys":       {`{"type":"object","properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]}`, `{} {"a":1} {"b":1} {"a":1,"b":1}`},
	"a foreign key":     {`{"not":{"properties":{"a":{}},"additionalProperties":false}}`, `{} {"a":1} {"b":1} {"a":1,"b":1} 1`},
	"condition":         {`{"properties":{"k":{"enum":[1,2]},"v":{}},"if":{"properties":{"k":{"const":1}}},"then":{"required":["v"]},"else":{"properties":{"v":false}}}`, `{"k":1} {"k":1,"v":0} {"k":2} {"k":2,"v":0} {}`},
	"dependencies":      {`{` + draft7 + `"properties":{"a":{},"b":{},"c":{}},"dependencies":{"a":["b"],"c":{"properties":{"b":{"type":"null"}}}}}`, `{"a":1} {"a":1,"b":1} {"b":1,"c":1} {"b":null,"c":1}`},
	"ignored":           {`{"type":"string","format":"path","title":"x","x-unit":{"minLength":9},"contentEncoding":"base64","$defs":{"unused":{"uniqueItems":true}}}`, `"?" 1`},
	"for another type":  {`{"type":"integer","pattern":"(?<=a)b","uniqueItems":true}`, `1 "ab"`},

	"pydantic": {`{"$defs":{"Cat":{"properties":{"kind":{"const":"cat","title":"Kind","type":"string"},"lives":{"default":9,"exclusiveMinimum":0,"type":"integer"}},"required":["kind"],"type":"object"},
		"Dog":{"properties":{"kind":{"const":"dog","type":"string"},"friend":{"anyOf":[{"$ref":"#/$defs/Dog"},{"type":"null"}],"default":null}},"required":["kind"],"type":"object"}},
		"properties":{"pet":{"discriminator":{"mapping":{"cat":"#/$defs/Cat","dog":"#/$defs/Dog"},"propertyName":"kind"},"oneOf":[{"$ref":"#/$defs/Cat"},{"$ref":"#/$defs/Dog"}]},
		"price":{"anyOf":[{"type":"number"},{"pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$","type":"string"}]},
		"pair":{"maxItems":2,"minItems":2,"prefixItems":[{"type":"integer"},{"type":"string"}],"type":"array"},
		"site":{"format":"uri","maxLength":2083,"minLength":1,"type":"string"},"extra":{"additionalProperties":true,"type":"object"}},"required":["pet"],"type":"object"}`,
		`{"pet":{"kind":"cat","lives":1},"price":"1.50","pair":[1,"a"],"site":"https://a.b/c"} {"pet":{"kind":"dog","friend":{"kind":"dog"}}} {"pet":{"kind":"cat","lives":0}} {"pet":{"kind":"cat"},"price":"-."}`},
	"zod": {`{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","properties":{"n":{"type":"integer","minimum":-9007199254740991,"maximum":9007199254740991},
		"mail":{"type":"string","format":"email","pattern":"^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$"},
		"record":{"type":"object","propertyNames":{"type":"string"},"additionalProperties":{"type":"number"}},"never":{"not":{}}},"required":["n"],"additionalProperties":false}`,
		`{"n":9007199254740991,"mail":"a.b@c.de","record":{"x":1}} {"n":9007199254740992} {"n":1,"mail":"a..b@c.de"} {"n":1,"never":1}`},
}

// agree holds the grammar to the validator, on the instances and on random walks.
func agree(t *testing.T, schema string, instances ...string) {
	t.Helper()
	m, validate := compile(t, schema), validator(t, []byte(schema))
	verdicts := map[bool]int{}
	for _, instance := range instances {
		valid := validate(instance) == nil
		verdicts[valid]++
		assert.Equal(t, valid, byBytes.takes(t, m, instance), instance)
	}
	assert.Len(t, verdicts, 2, "the instances should be of both kinds")
	assert.Positive(t, checkWalks(t, schema, m, validate, rand.New(rand.NewPCG(1, 1)), 20))
}

func TestKeywordsAgreeWithAValidator(t *testing.T) {
	for name, example := range examples {
		t.Run(name, func(t *testing.T) { agree(t, example[0], strings.Fields(example[1])...) })
	}
}

func quoteAll(texts ...string) []string {
	for i, text := range texts {
		quoted, _ := json.Marshal(text)
		texts[i] = string(quoted)
	}
	return texts
}

func TestFormatsAgreeWithAValidator(t *testing.T) {
	long := strings.Repeat("a", 63)
	for format, texts := range map[string]string{
		"date":                  "2024-02-29 2023-02-29 2000-02-29 1900-02-29 2023-04-31 2023-12-31 2023-13-01 23-01-01",
		"time":                  "23:59:59Z 00:00:00.123-08:00 24:00:00Z 12:00:00 12:00:00+24:00",
		"date-time":             "1985-04-12T23:20:50.52Z 1985-04-12T23:20:50 1985-04-31T23:20:50Z",
		"duration":              "P1Y2M3DT4H5M6S PT36H P2W P PT P1D2H P1Y2W",
		"email":                 "a.b+c@d-e.org a@b .a@b.c a..b@c.d a@-b.c ab a" + long + "@b.c aa" + long + "@b.c",
		"hostname":              "a-b.c0.org a -a a- a_b a..b " + long + " a" + long + " " + strings.Repeat(long+".", 4) + "a",
		"ipv4":                  "0.9.199.255 1.2.3 1.2.3.256 01.2.3.4",
		"ipv6":                  ":: ::1 1:2:3:4:5:6:7:8 1::8 ::ffff:1.2.3.4 1:2:3:4:5:6:7:: 1::2::3 1:2:3:4:5:6:7 12345::",
		"uri":                   "https://u:p@a.b:80/c%20d?e=f#g urn:a:b mailto:a@b http://[::1]/ file:///a //a /a a http://a/%zz",
		"uri-reference":         "https://a/b ../a?b #c //a/b /a a\\b %zz",
		"iri":                   "https://é.b/ü é",
		"iri-reference":         "/é#ü \\",
		"uri-template":          "http://{host}/a{/b*}{?c,d:3} {a a}",
		"uuid":                  "123e4567-E89B-12d3-a456-426614174000 123e4567e89b12d3a456426614174000",
		"json-pointer":          "/a/~0~1/ a /~2",
		"relative-json-pointer": "0 1/a 2# 01 /a",
	} {
		t.Run(format, func(t *testing.T) {
			agree(t, `{"type":"string","format":"`+format+`"}`, quoteAll(strings.Fields(texts)...)...)
		})
	}
}

func TestPatternsAgreeWithAnECMAScriptEngine(t *testing.T) {
	for pattern, texts := range map[string][]string{
		`b+\d`:                           {"abb1d", "a1", "\nb1\n"},
		`^a|b$`:                          {"ax", "xb", "xab ", "ba"},
		`^(\w+(,|$))+$`:                  {"a,b", "a,", ",", "é"},
		`^.$`:                            {"é", "😀", "\n", "\r", ""},
		`^[^]\s\S$`:                      {"\n\u00a0a", "a\va", "aaa", "a \ufeff"},
		`^\x41\u00e9\cJ\t\0\/\-$`:        {"Aé\n\t\x00/-", "A"},
		`^[\w-.][a\-c][\b]$`:             {"--\b", ".c\b", "ab\b"},
		`^a{2}b{1,}c{0,2}?x{,y}]$`:       {"aabx{,y}]", "aabbccx{,y}]", "abx{,y}]"},
		`^(?<year>\d{1001})$`:            {strings.Repeat("1", 1001), "1"},
		`^(?=.*\d)(?=.*[a-z]).{3,8}$`:    {"ab1", "abc", "123", "a1", "abcdefgh1"},
		`a(?!b|$)`:                       {"ac", "ab", "a", "abac"},
		`^(?:(?!ab)[ab]){2,3}$`:          {"ba", "ab", "bba", "baab", "b"},
		`^P(?:\d+W|(?=\d|T\d)(\d+D)?T?)`: {"P1W", "P", "PT1", "PT"},
	} {
		t.Run(pattern, func(t *testing.T) {
			agree(t, `{"type":"string","pattern":`+quoteAll(pattern)[0]+`}`, quoteAll(texts...)...)
		})
	}
}

// spellings checks texts for which the validator is no judge.
func spellings(t *testing.T, schema string, taken, rejected []string) {
	t.Helper()
	m := compile(t, schema)
	for _, text := range taken {
		assert.True(t, byBytes.takes(t, m, text), "%s should take %s", schema, text)
	}
	for _, text := range rejected {
		assert.False(t, byBytes.takes(t, m, text), "%s should reject %s", schema, text)
	}
}

func TestPatternsAreOverCodePoints(t *testing.T) {
	spellings(t, `{"pattern":"^\\p{Lu}\\P{Letter}\\p{Script=Greek}\\u{1F600}\\uD83D\\uDE01.$"}`,
		[]string{`"É1λ😀😁x"`}, []string{`"é1λ😀😁x"`, `"Éaλ😀😁x"`, `"É1l😀😁x"`, `"É1λ😀😁\u2028"`})
}

// Lengths, a format's own among them, must not make the search for dead ends run out of work.
func TestAFormatAndAPatternCanBeFollowedTogether(t *testing.T) {
	for schema, texts := range map[string][2]string{
		`{"format":"email","pattern":"@example\\.com$"}`:                     {`"x@example.com"`, `"x@b.com"`},
		`{"format":"uri","pattern":"^https://.*\\.png$","maxLength":100000}`: {`"https://a:b@c/d.png"`, `"https://a:b.png"`},
	} {
		m := compile(t, schema)
		assert.True(t, byBytes.takesByMasks(t, m, texts[0]), schema)
		assert.False(t, byBytes.takesByMasks(t, m, texts[1]), schema)
	}
}

func TestNullableAddsNull(t *testing.T) {
	spellings(t, `{"type":"string","enum":["a"],"nullable":true}`, []string{`null`, `"a"`}, []string{`"b"`})
	spellings(t, `{"type":"string","nullable":false}`, []string{`"a"`}, []string{`null`})
	spellings(t, `{"not":{"type":"string","nullable":true}}`, []string{`1`}, []string{`null`, `"a"`})
}

func TestSpellingIsNarrowedAsStated(t *testing.T) {
	spellings(t, `{"required":["r"],"properties":{"b":{}},"allOf":[{"properties":{"a":{},"b":{}}}]}`,
		[]string{`{"b":1,"a":1,"r":1,"z":1,"y":1}`, "{\n\t\"r\": [ 1, 2 ]\n}"},
		[]string{`{"a":1,"b":1,"r":1}`, `{"r":1,"b":1}`, `{"z":1,"r":1}`, `{"r":1,"r":1}`, `{"\u0072":1}`, ` {"r":1}`, `{"r":1} `, `{"r" :1}`, `{"r":  1}`})
	spellings(t, `{"oneOf":[{"properties":{"b":{"const":1}}},{"properties":{"b":{"const":2}}}],"properties":{"a":{}},"required":["a","b"]}`,
		[]string{`{"b":1,"a":1}`}, []string{`{"a":1,"b":1}`})
	spellings(t, `{"format":"hostname"}`, []string{`"axn--b.c"`}, []string{`"xn--X"`, `"a.XN--b"`})
	spellings(t, `{"format":"date-time"}`, nil, []string{`"1998-12-31T23:59:60Z"`, `"1998-12-31t23:59:59z"`, `"0000-01-01T00:00:00Z"`})
	spellings(t, `{"type":"string"}`, []string{`"\ud83d\ude00"`}, []string{`"\ud83d"`, `"\ude00"`, "\"\xff\"", "\"\n\""})
}

func TestAnyJSON(t *testing.T) {
	m := byBytes.mask(t, grammar.AnyJSON())
	random := generator{rand.New(rand.NewPCG(2, 2))}
	for range 100 {
		text := random.instance(3)
		assert.True(t, byBytes.takes(t, m, text), text)
		assert.False(t, byBytes.takes(t, m, text+"}"), text)
	}
	decode := func(text string) error { return json.Unmarshal([]byte(text), new(any)) }
	assert.Greater(t, checkWalks(t, "", m, decode, random.Rand, 200), 190)
}

func TestProperties(t *testing.T) {
	properties, err := core.Properties([]byte(`{"$ref":"#/$defs/call","$defs":{"call":{"type":"object","required":["unit","other"],"properties":{
		"unit":{"enum":["a\"b","c"]},"gone":false,"count":{"type":"integer"},"note":{"type":["string","null"],"maxLength":2},"tree":{"$ref":"#"}}}}}`))
	require.NoError(t, err)
	// Each has a text and a JSON value that it takes. It takes neither of the other kind.
	want := []struct {
		name, text, json string
		required         bool
	}{{"unit", `a"b`, "", true}, {"count", "", "12", false}, {"note", "\n\\", "null", false}, {"tree", "", `{"unit":"c","other":1}`, false}, {"other", "any", "[]", true}}
	require.Len(t, properties, len(want))
	for i, p := range properties {
		assert.Equal(t, want[i].name, p.Name)
		assert.Equal(t, want[i].required, p.Required, p.Name)
		if assert.Equal(t, want[i].text != "", p.Text != nil, p.Name) && p.Text != nil {
			m := byBytes.mask(t, (*grammar.Grammar)(core.Without(p.Text, "</")))
			assert.True(t, byBytes.takes(t, m, want[i].text), p.Name)
			assert.Equal(t, p.Name == "other", byBytes.takes(t, m, "null"), p.Name)
		}
		if assert.Equal(t, want[i].json != "", p.JSON != nil, p.Name) && p.JSON != nil {
			m := byBytes.mask(t, (*grammar.Grammar)(p.JSON))
			assert.True(t, byBytes.takes(t, m, want[i].json), p.Name)
			assert.False(t, byBytes.takes(t, m, `"c"`), p.Name)
		}
	}
	for schema, message := range map[string]string{
		`{"type":"string"}`:                                                  "no object",
		`{"required":["a"],"properties":{"a":false}}`:                        "no object",
		`{"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}}`: "no value",
		`{"anyOf":[{"required":["a"]},{"required":["b"]}]}`:                  "#/anyOf cannot be enforced",
		`{"properties":{"a":{},"b":{}},"maxProperties":1}`:                   "#/maxProperties cannot be enforced",
		`{"properties":{"a":{}},"minProperties":1}`:                          "#/minProperties cannot be enforced",
		`{"properties":{"a":{"format":"regex"}}}`:                            "#/properties/a/format cannot be enforced",
	} {
		_, err := core.Properties([]byte(schema))
		assert.ErrorContains(t, err, message, schema)
	}
}
