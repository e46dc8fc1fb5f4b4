package template

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// gpt-oss's template cannot write every message of its format, harmony. The others are passed through it inside a
// user message, whose header is removed afterwards.
const (
	harmonyStart        = "<|start|>"
	harmonyUser         = harmonyStart + "user<|message|>"
	harmonyAnalysis     = harmonyStart + "assistant<|channel|>analysis<|message|>"
	harmonyPreamble     = harmonyStart + "assistant<|channel|>commentary<|message|>"
	harmonyInstructions = harmonyStart + "developer<|message|># Instructions\n\n"
)

func (d *dialect) learnHarmony(render probe) {
	prompt := render(map[string]any{"messages": []templateMessage{probeQuestion}})
	d.isHarmony = strings.HasSuffix(prompt, harmonyUser+"a<|end|>"+harmonyStart+"assistant")
	if d.isHarmony && len(d.efforts) == len(efforts()) { // The template prints any word, but the model knows three.
		d.efforts = []string{"low", "medium", "high"}
	}
}

// withHarmonyTurns gives a message of its own to what the template would refuse or drop. A system message after the
// start becomes developer instructions in the same place. Content beside a call becomes commentary, since the
// template takes it for reasoning, and prints it only if there is no other.
func (t *Template) withHarmonyTurns(messages []message.Message) (shaped []message.Message) {
	wrap := func(header, text string) {
		shaped = append(shaped, message.Message{Role: "user", Content: t.seal.Apply(header) + text})
	}
	// Reasoning stays in the prompt only until a final answer follows it.
	lastAnswer := -1
	for i, m := range messages {
		if m.Role == "assistant" && len(m.ToolCalls) == 0 {
			lastAnswer = i
		}
	}
	for i, m := range messages {
		switch text := textOf(m); {
		case isSystem(m) && i > 0 && !t.dialect.takesLateSystem:
			wrap(harmonyInstructions, text)
			continue
		case len(m.ToolCalls) > 0 && text != "" && (m.Reasoning != "" || i < lastAnswer):
			if m.Reasoning != "" && i > lastAnswer {
				wrap(harmonyAnalysis, m.Reasoning)
			}
			wrap(harmonyPreamble, text)
			m.Content, m.Parts, m.Reasoning = "", nil, ""
		case m.Role == "assistant":
			m.Content, m.Parts, m.Reasoning = t.hideChannels(text), nil, t.hideChannels(m.Reasoning)
		}
		shaped = append(shaped, m)
	}
	return shaped
}

// hideChannels keeps the template from refusing a text that spells a header.
func (t *Template) hideChannels(text string) string {
	return strings.ReplaceAll(text, "<|channel|>", "<|channel|>"+t.seal.Gap())
}

func (t *Template) unwrapHarmony(rendered string) string {
	return strings.ReplaceAll(rendered, t.seal.Apply(harmonyUser+harmonyStart), t.seal.Apply(harmonyStart))
}

// withDefaultsAsText puts in quotes the default of each parameter that has an enum or a oneOf. The template
// prints those bare, and fails unless they are strings.
func withDefaultsAsText(schema json.RawMessage) json.RawMessage {
	return editMembers(schema, func(key string, properties json.RawMessage) json.RawMessage {
		if key != "properties" {
			return properties
		}
		return editMembers(properties, func(_ string, parameter json.RawMessage) json.RawMessage {
			var fields struct{ Enum, OneOf []json.RawMessage }
			if json.Unmarshal(parameter, &fields) != nil || len(fields.Enum)+len(fields.OneOf) == 0 {
				return parameter
			}
			return editMembers(parameter, func(key string, value json.RawMessage) json.RawMessage {
				if key != "default" || value[0] == '"' {
					return value
				}
				return json.RawMessage(pyjson.Quote(string(value), false))
			})
		})
	})
}

// editMembers replaces each value of an object, and keeps the order of its keys. Other JSON stays as it is.
func editMembers(object json.RawMessage, edit func(key string, value json.RawMessage) json.RawMessage) (edited json.RawMessage) {
	decoder, done := json.NewDecoder(bytes.NewReader(object)), 0
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return object
	}
	for decoder.More() {
		var value json.RawMessage
		key, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			return object
		}
		end := int(decoder.InputOffset())
		edited = append(append(edited, object[done:end-len(value)]...), edit(key.(string), value)...)
		done = end
	}
	return slices.Concat(edited, object[done:])
}
