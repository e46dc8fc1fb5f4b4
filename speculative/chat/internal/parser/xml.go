package parser

import (
	"encoding/json"
	"regexp"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

const (
	xmlFunction     = "<function="
	xmlFunctionEnd  = "</function>"
	xmlParameter    = "<parameter="
	xmlParameterEnd = "</parameter>"
)

var xmlCallStart = regexp.MustCompile(tokenizer.HermesBegin + `\s*` + xmlFunction + `\w+>\s*` + xmlParameter)

// xmlFormat is that of Qwen3-Coder, which sometimes leaves out the first line:
//
//	<tool_call>
//	<function=NAME>
//	<parameter=KEY>
//	VALUE
//	</parameter>
//	</function>
//	</tool_call>
//
// A string is written raw, so only the tool's schema tells it from a number. It can hold anything
// but a line that begins with </parameter>.
//
// Within reasoning, </think> ends the reasoning even inside a value. Qwen3.5 uses this format too.
func xmlFormat() *Format {
	return &Format{
		shownBy:          func(_, history string) bool { return xmlCallStart.MatchString(history) },
		markers:          []string{tokenizer.HermesBegin, tokenizer.HermesEnd, xmlFunction, xmlFunctionEnd, xmlParameter, xmlParameterEnd},
		openers:          []string{tokenizer.HermesBegin, xmlFunction},
		reasoningPadding: "\n",
		spaceBeforeCall:  pyjson.Space,
		callGrammar:      xmlGrammar,
		newReader: func(out sink, tools []message.Tool) callReader {
			return &xmlReader{out: out, tools: tools, known: map[string]*xmlParameters{}}
		},
		newIDs: hashedIDsAfter,
	}
}

// xmlParameters is what a tool's schema says of the values of its parameters.
type xmlParameters struct {
	types map[string]jsonTypes
	// closed is true if the schema lists its properties, and offers no others.
	closed bool
	// enforced, unless it is nil, returns the properties as a strict tool's grammar has them.
	enforced func() []grammar.Property
}

func readXMLParameters(tool message.Tool) *xmlParameters {
	var root map[string]any
	_ = json.Unmarshal(tool.Schema(), &root) // without a schema, any parameter may have any type
	_, listed := root["properties"].(map[string]any)
	p := &xmlParameters{types: typeReader{root, map[string]jsonTypes{}}.properties()}
	others := root["additionalProperties"]
	p.closed = listed && (others == nil || others == false) && !slices.ContainsFunc(
		[]string{"patternProperties", "$ref", "allOf", "anyOf", "oneOf"}, func(keyword string) bool { return root[keyword] != nil })
	if tool.IsStrict() {
		p.enforced = sync.OnceValue(func() []grammar.Property {
			// With an error, no grammar held the answer.
			schema, _ := onlyObjects(tool.Schema())
			properties, _ := grammar.Properties(schema)
			return properties
		})
	}
	return p
}

func (p *xmlParameters) newValue(name string) xmlValue {
	v := xmlValue{types: anyType, raw: p.closed}
	if types, found := p.types[name]; found {
		v.types = types
	}
	if p.enforced != nil {
		v.fits = func(value string) bool {
			i := slices.IndexFunc(p.enforced(), func(property grammar.Property) bool { return property.Name == name })
			return i < 0 || p.enforced()[i].JSON != nil && matches(p.enforced()[i].JSON, value)
		}
	}
	return v
}
