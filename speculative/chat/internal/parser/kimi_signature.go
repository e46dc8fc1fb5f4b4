package parser

import (
	"encoding/json"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// A signature is what a tool's schema says about the names of its arguments.
type signature struct {
	// Properties is nil if the schema may allow any.
	Properties           map[string]json.RawMessage
	Required             []string
	AdditionalProperties json.RawMessage
}

func readSignature(tool message.Tool) (s signature) {
	schema := tool.Schema()
	if schema == nil {
		return signature{Properties: map[string]json.RawMessage{}}
	}
	if json.Unmarshal(schema, &s) != nil {
		return signature{}
	}
	if s.AdditionalProperties != nil && string(s.AdditionalProperties) != "false" {
		s.Properties = nil
	}
	return s
}

func (s signature) takes(members map[string]json.RawMessage) bool {
	for name := range members {
		if s.Properties != nil && s.Properties[name] == nil {
			return false
		}
	}
	return !slices.ContainsFunc(s.Required, func(name string) bool { return members[name] == nil })
}
