package anthropic

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

const toolUsePrefix = "toolu_"

// toolUseID wraps the model's id for a call. Clients accept only letters, digits, "-" and "_", but
// Kimi's ids have other characters. Clients also need ids that never repeat, but Kimi counts from zero
// again once a history has been shortened.
func toolUseID(id string) string {
	return toolUsePrefix + rand.Text()[:12] + "_" + serving.Opaque(id)
}

// callID undoes [toolUseID], and leaves any other id as it is.
func callID(toolUseID string) string {
	_, wrapped, _ := strings.Cut(strings.TrimPrefix(toolUseID, toolUsePrefix), "_")
	if id, ours := serving.FromOpaque(wrapped); ours {
		return id
	}
	return toolUseID
}

// argumentText spells valid JSON as Python's json.dumps does, which is how models mostly write it.
// Clients parse a call's input and encode it again in their own way. Without this, the next prompt
// would differ from the model's output at its first call, and the cache could not be reused beyond it.
func argumentText(input []byte) string {
	var text strings.Builder
	for i := 0; i < len(input); i++ {
		switch c := input[i]; c {
		case ' ', '\t', '\r', '\n':
		case ',', ':':
			text.WriteByte(c)
			text.WriteByte(' ')
		case '"':
			start := i
			for i++; input[i] != '"'; i++ {
				if input[i] == '\\' {
					i++
				}
			}
			var value string
			_ = json.Unmarshal(input[start:i+1], &value) // the input is valid
			text.WriteString(pyjson.Quote(value, false))
		default:
			text.WriteByte(c)
		}
	}
	return text.String()
}

// callInput returns arguments as the object that the API requires. It is empty if they were cut off
// or are malformed, so that no client acts on a part of them.
func callInput(arguments string) string {
	if arguments = strings.Trim(arguments, pyjson.Space); strings.HasPrefix(arguments, "{") && json.Valid([]byte(arguments)) {
		return arguments
	}
	return "{}"
}
