package template

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

func checkMessages(messages []message.Message) error {
	if len(messages) == 0 {
		return errors.New("the conversation has no messages")
	}
	for i, m := range messages {
		fields := []field{{"role", m.Role}, {"content", m.Content}, {"name", m.Name}, {"reasoning", m.Reasoning}, {"tool call id", m.ToolCallID}}
		for _, part := range m.Parts {
			switch {
			case part.IsImage() && part.Text != "":
				return fmt.Errorf("a part of message %d has both Text and Image", i)
			case part.IsImage() && len(part.Image) == 0:
				return fmt.Errorf("an image of message %d is empty", i)
			}
			fields = append(fields, field{"content", part.Text})
		}
		if err := checkFields(fmt.Sprint("message ", i), fields...); err != nil {
			return err
		}
		if m.Role == "" {
			return fmt.Errorf("message %d has no role", i)
		}
		if m.Content != "" && len(m.Parts) > 0 {
			return fmt.Errorf("message %d has both Content and Parts", i)
		}
		if len(m.ToolCalls) > 0 && m.Role != "assistant" {
			return fmt.Errorf("message %d has tool calls, but its role is not assistant", i)
		}
		for j, call := range m.ToolCalls {
			owner := fmt.Sprintf("call %d of message %d", j, i)
			if call.Name == "" {
				return fmt.Errorf("%s has no name", owner)
			}
			err := checkFields(owner, field{"id", call.ID}, field{"name", call.Name}, field{"argument text", call.Arguments})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRolesPrinted refuses an unusual role, such as a misspelled one, if the template would leave its message out.
func (t *Template) checkRolesPrinted(ctx context.Context, messages []message.Message) error {
	const text = "probe_role"
	printed := map[string]bool{"system": true, "developer": true, "user": true, "assistant": true, "tool": true}
	prints := func(probes ...templateMessage) bool {
		rendered, err := t.run(ctx, map[string]any{"messages": probes})
		return err != nil || strings.Contains(rendered, text) // a template that fails on the probe has looked at the role
	}
	for i, m := range messages {
		if own := (templateMessage{Role: m.Role, Content: text}); !printed[m.Role] && !prints(own, probeQuestion) && !prints(probeQuestion, own) {
			return fmt.Errorf("message %d has the role %.40q, which the chat template would leave out", i, m.Role)
		}
		printed[m.Role] = true
	}
	return ctx.Err()
}

// CheckTools refuses tools that are malformed or whose calls could not be read, and a choice that no
// answer can meet.
func (t *Template) CheckTools(tools []message.Tool, choice message.ToolChoice) error {
	switch {
	case len(tools) > 0 && t.toolsFault != nil:
		return t.toolsFault
	case len(tools) > 0 && !t.TakesTools():
		return fault.Unsupported("tools, with a chat template whose calls are in an unknown format")
	case choice.Mode < message.ToolsAuto || choice.Mode > message.ToolsRequired:
		return fmt.Errorf("the tool choice has the unknown mode %d", choice.Mode)
	case choice.Mode == message.ToolsNone && choice.Name != "":
		return fmt.Errorf("the tool choice names %q, but allows no call", choice.Name)
	case choice.Name != "" && !slices.ContainsFunc(tools, choice.Allows):
		return fmt.Errorf("the tool choice names %q, which is not among the tools", choice.Name)
	case choice.Mode == message.ToolsRequired && len(tools) == 0:
		return errors.New("the tool choice requires a call, but there are no tools")
	}
	for i, tool := range tools {
		owner := fmt.Sprint("tool ", i)
		if tool.Name == "" {
			return fmt.Errorf("%s has no name", owner)
		}
		schema := tool.Schema()
		err := checkFields(owner, field{"name", tool.Name}, field{"description", tool.Description}, field{"schema", string(schema)})
		if err != nil {
			return err
		}
		if schema != nil && !isJSONObject(schema) {
			return fmt.Errorf("the parameters of %s are not a JSON object", owner)
		}
	}
	return nil
}

func isJSONObject(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(text, pyjson.Space), []byte("{")) && json.Valid(text)
}

type field struct{ name, text string }

func checkFields(owner string, fields ...field) error {
	for _, f := range fields {
		if err := tokenizer.CheckUTF8(f.text); err != nil {
			return fmt.Errorf("the %s of %s %w", f.name, owner, err)
		}
	}
	return nil
}
