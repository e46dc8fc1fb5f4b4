package parser

import (
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

func k3Open(tag ...*grammar.Grammar) *grammar.Grammar {
	return grammar.Sequence(grammar.Marker(tokenizer.K3Open), grammar.Sequence(tag...), grammar.Marker(tokenizer.K3Separator))
}

func k3Close(name string) *grammar.Grammar {
	return grammar.Sequence(grammar.Marker(tokenizer.K3Close), grammar.Text(name), grammar.Marker(tokenizer.K3Separator))
}

func k3Answer(r Request, first section, calls *grammar.Grammar) *grammar.Grammar {
	text, closed, end := grammar.AnyText(k3Markers()...), k3Close("response"), optional(k3Close("message"))
	if calls == nil {
		calls = grammar.Either()
	}
	var response *grammar.Grammar
	switch called := grammar.Sequence(closed, calls, end); {
	case r.isFree():
		response = grammar.Sequence(text, optional(grammar.Either(called, grammar.Sequence(closed, end))))
	case r.hasContent():
		response = grammar.Either(called, grammar.Sequence(r.Content, optional(grammar.Sequence(closed, end))))
	default:
		response = called
	}
	if first == contentSection {
		return response
	}
	answer := grammar.Either(grammar.Sequence(k3Open(grammar.Text("response")), response), grammar.Sequence(calls, end))
	reasoned := grammar.Sequence(text, k3Close("think"), answer)
	if r.isFree() {
		reasoned = grammar.Sequence(text, optional(grammar.Sequence(k3Close("think"), answer)))
	}
	if first == reasoningSection {
		return reasoned
	}
	turn := optional(k3Open(grammar.Text(`message role="assistant"`)))
	return grammar.Sequence(turn, grammar.Either(grammar.Sequence(k3Open(grammar.Text("think")), reasoned), answer))
}

func k3Calls(tools []callable, most int) (*grammar.Grammar, error) {
	for _, tool := range tools {
		if len(EscapeK3(tool.name)) > maxHead/2 {
			return nil, unwritable("tool name", tool.name)
		}
	}
	index := grammar.Sequence(pattern(`" index="[1-9][0-9]{0,3}"`), grammar.Marker(tokenizer.K3Separator))
	jsonOpen, jsonClose := k3Open(grammar.Text(`json type="object"`)), k3Close("json")
	unchecked := grammar.Repeat(k3Argument(pattern(`[^"]{0,100}`), grammar.AnyText(k3Markers()...), grammar.AnyJSON()), 0, -1)
	named := eitherTool(tools, func(tool callable) *grammar.Grammar {
		arguments := unchecked
		if tool.schema != nil {
			arguments = k3Properties(tool.schema)
		}
		whole := grammar.Sequence(jsonOpen, tool.arguments, jsonClose)
		return grammar.Sequence(grammar.Text(EscapeK3(tool.name)), index, grammar.Either(arguments, whole))
	})
	call := grammar.Sequence(grammar.Marker(tokenizer.K3Open), grammar.Text(`call tool="`), named, k3Close("call"))
	return grammar.Sequence(k3Open(grammar.Text("tools")), grammar.Repeat(call, 1, most), k3Close("tools")), nil
}

// k3Properties returns the arguments in the order of a schema. It matches nothing if they cannot be
// written one by one, which leaves the model to write them as one JSON text.
func k3Properties(schema []byte) *grammar.Grammar {
	properties, err := grammar.Properties(schema)
	if err != nil {
		return grammar.Either()
	}
	arguments := make([]*grammar.Grammar, len(properties))
	for i, p := range properties {
		key := EscapeK3(p.Name)
		if len(key) > maxHead/2 {
			return grammar.Either()
		}
		if arguments[i] = k3Argument(grammar.Text(key), p.Text, p.JSON); !p.Required {
			arguments[i] = optional(arguments[i])
		}
	}
	return grammar.Sequence(arguments...)
}

// k3Argument takes the value as raw text and as JSON. Either may be nil.
func k3Argument(key, text, json *grammar.Grammar) *grammar.Grammar {
	separator := grammar.Marker(tokenizer.K3Separator)
	var values []*grammar.Grammar
	if text != nil {
		values = append(values, grammar.Sequence(grammar.Text(`string"`), separator, text))
	}
	if json != nil {
		values = append(values, grammar.Sequence(k3OtherTypes(), separator, json))
	}
	return grammar.Sequence(
		grammar.Marker(tokenizer.K3Open), grammar.Text(`argument key="`), key, grammar.Text(`" type="`), grammar.Either(values...), k3Close("argument"),
	)
}

func k3OtherTypes() *grammar.Grammar {
	types, _ := grammar.Choice(`number"`, `boolean"`, `null"`, `object"`, `array"`) // which is within the limits
	return types
}
