package parser

import (
	"maps"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

func xmlGrammar(tools []callable, most int) (*grammar.Grammar, error) {
	functions := make([]*grammar.Grammar, len(tools))
	bytes := byteVocabulary()
	anyValue := withPythonWords(grammar.AnyJSON(), bytes)
	for i, tool := range tools {
		if !isXMLName(tool.name) {
			return nil, unwritable("tool name", tool.name)
		}
		parameters, err := xmlEnforced(tool, bytes)
		if err != nil && tool.strict {
			return nil, &strictError{tool.name, err}
		}
		if parameters == nil {
			parameters = xmlUnchecked(readXMLParameters(tool.declared), anyValue)
		}
		functions[i] = grammar.Sequence(grammar.Text(tool.name+">\n"), parameters)
	}
	line := grammar.Text("\n")
	call := grammar.Sequence(
		optional(grammar.Sequence(grammar.Marker(tokenizer.HermesBegin), line)), grammar.Marker(xmlFunction),
		grammar.Either(functions...), grammar.Marker(xmlFunctionEnd), line, grammar.Marker(tokenizer.HermesEnd),
	)
	return separated(call, line, most), nil
}

func isXMLName(name string) bool {
	return name != "" && len(name) <= maxHead && !strings.ContainsAny(name, "<>\n")
}

// xmlEnforced returns the parameters in the order of the tool's schema, or nil if it has none to enforce.
func xmlEnforced(tool callable, bytes *matcher.Vocabulary) (*grammar.Grammar, error) {
	if tool.schema == nil {
		return nil, nil
	}
	properties, err := grammar.Properties(tool.schema)
	if err != nil {
		return nil, err
	}
	parameters := make([]*grammar.Grammar, len(properties))
	for i, p := range properties {
		if !isXMLName(p.Name) {
			return nil, unwritable("parameter name", p.Name)
		}
		if parameters[i] = xmlParameterGrammar(grammar.Text(p.Name), p.Text, withPythonWords(p.JSON, bytes)); !p.Required {
			parameters[i] = optional(parameters[i])
		}
	}
	return grammar.Sequence(parameters...), nil
}

// xmlUnchecked returns parameters in any order, from which an [xmlValue] makes well-formed JSON.
func xmlUnchecked(p *xmlParameters, anyValue *grammar.Grammar) *grammar.Grammar {
	text := pattern(`(?s).*`)
	names := slices.Sorted(maps.Keys(p.types))
	if !p.closed {
		return grammar.Repeat(xmlParameterGrammar(pattern(`[^<>\n]{1,128}`), text, nil), 0, -1)
	}
	var parameters []*grammar.Grammar
	for _, name := range names {
		switch {
		case !isXMLName(name):
		case p.types[name]&stringType != 0:
			parameters = append(parameters, xmlParameterGrammar(grammar.Text(name), text, nil))
		default:
			parameters = append(parameters, xmlParameterGrammar(grammar.Text(name), nil, anyValue))
		}
	}
	return grammar.Repeat(grammar.Either(parameters...), 0, len(parameters))
}

// withPythonWords adds Python's spelling of the words that json has. It leaves nil as it is.
func withPythonWords(json *grammar.Grammar, bytes *matcher.Vocabulary) *grammar.Grammar {
	mask, err := json.NewMask(bytes, nil)
	if err != nil {
		return json
	}
	values := []*grammar.Grammar{json}
	for _, word := range pythonWords {
		if mask.Accept(int(word.json[0])) { // no other JSON has that first letter
			values = append(values, grammar.Text(word.python))
			mask.Rewind(1)
		}
	}
	return grammar.Either(values...)
}

// xmlParameterGrammar takes the value as raw text and as JSON. Either may be nil.
func xmlParameterGrammar(name, text, json *grammar.Grammar) *grammar.Grammar {
	line := grammar.Text("\n")
	var values []*grammar.Grammar
	if text != nil {
		values = append(values, grammar.Without(grammar.Sequence(line, text), "\n"+xmlParameterEnd))
	}
	if json != nil {
		values = append(values, grammar.Sequence(line, json))
	}
	return grammar.Sequence(grammar.Marker(xmlParameter), name, grammar.Text(">"), grammar.Either(values...), line, grammar.Marker(xmlParameterEnd), line)
}
