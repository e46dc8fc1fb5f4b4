package template

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

func (p *k3Prompt) writeCalls(calls []message.ToolCall) {
	if len(calls) == 0 {
		return
	}
	p.open("tools")
	for i, call := range calls {
		p.open("call", "tool", call.Name, "index", strconv.Itoa(i+1))
		p.writeArguments(call.Arguments)
		p.close("call")
	}
	p.close("tools")
}

// writeArguments keeps each value that is no string as it was written. Like the makers, it allows
// control characters in strings, and ignores what follows the object.
func (p *k3Prompt) writeArguments(text string) {
	strict := withoutControls(text)
	var object json.RawMessage
	if text == "" {
		return
	} else if json.NewDecoder(bytes.NewReader(strict)).Decode(&object) != nil || object[0] != '{' {
		p.open("json", "type", "object")
		p.Text(text)
		p.close("json")
		return
	}
	// The object has been read once, so there is no error below.
	decoder := json.NewDecoder(bytes.NewReader(strict))
	_, _ = decoder.Token()
	for decoder.More() && p.Err() == nil {
		start := decoder.InputOffset()
		_, _ = decoder.Token()
		key := strings.TrimLeft(text[start:decoder.InputOffset()], ", \t\r\n")
		_ = decoder.Decode(&object)
		end := int(decoder.InputOffset())
		value := text[end-len(object) : end]
		kind := k3Type(value[0])
		if kind == "string" {
			value = unquote(value)
		}
		p.open("argument", "key", unquote(key), "type", kind)
		p.Text(value)
		p.close("argument")
	}
}

func k3Type(first byte) string {
	switch first {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}

// withoutControls puts a space for each control character in the strings of a JSON text.
func withoutControls(text string) []byte {
	data := []byte(text)
	for i, quoted := 0, false; i < len(data); i++ {
		switch b := data[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case quoted && b < ' ':
			data[i] = ' '
		}
	}
	return data
}

// unquote reads a JSON string that is sound but for control characters.
func unquote(quoted string) (text string) {
	var escaped []byte
	for _, b := range []byte(quoted) {
		if b < ' ' {
			escaped = fmt.Appendf(escaped, `\u%04x`, b)
		} else {
			escaped = append(escaped, b)
		}
	}
	_ = json.Unmarshal(escaped, &text)
	return text
}

// k3SortResults puts each run of results in the order of their calls, and names them after those. The
// prompt has no ids, so the order is all that pairs them. A run with an unknown id stays as it is.
func k3SortResults(messages []message.Message) []message.Message {
	messages = slices.Clone(messages)
	var calls []message.ToolCall
	var places map[string]int
	for start := 0; start < len(messages); {
		end := start
		for end < len(messages) && messages[end].Role == "tool" {
			end++
		}
		run := messages[start:end]
		if !slices.ContainsFunc(run, func(m message.Message) bool { return places[m.ToolCallID] == 0 }) {
			slices.SortStableFunc(run, func(a, b message.Message) int { return cmp.Compare(places[a.ToolCallID], places[b.ToolCallID]) })
			for i := range run {
				run[i].Name = calls[places[run[i].ToolCallID]-1].Name
			}
		}
		if messages[start].Role == "assistant" {
			calls, places = messages[start].ToolCalls, map[string]int{}
			for i, call := range slices.Backward(calls) {
				places[call.ID] = i + 1
			}
			delete(places, "")
		}
		start = max(end, start+1)
	}
	return messages
}
