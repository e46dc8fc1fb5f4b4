package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// Kimi K3 has no template. Moonshot builds its prompts in code, and encodes each piece of a tag separately. The
// model was trained on these exact words. Tools that are declared within a system message are not supported.
const (
	k3Tools  = "# Tools\nHere are the available tools, described in JSONSchema.\n\n```json\n%s\n```"
	k3Effort = "`thinking_effort` guides on how much to think in your thinking channel (not including the response channel), " +
		"supported values include `low`, `medium`, `high`, and `max`.\nNow the system is invoked with `thinking_effort=%s`."
	k3Required = "The system is invoked with `tool_choice=required`.\nYou MUST call tools in the next message."
	k3NoCalls  = "The system is invoked with `tool_choice=none`.\nYou MUST NOT call any tools in the next message."
	k3Format   = "The system is invoked with `response_format=%s`.\n" +
		"Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting."
	k3Schema = "\nThe JSON data must match the following schema:\n```json\n%s\n```"

	k3EffortVariable = "thinking_effort"
)

func isK3(tokens *tokenizer.Tokenizer) bool {
	return tokens.HasMarkers(tokenizer.K3Open, tokenizer.K3Close, tokenizer.K3Separator, tokenizer.K3MessageEnd)
}

func newK3Template(tokens *tokenizer.Tokenizer) (*Template, error) {
	compact, err := pyjinja.Compile(`{{ value | tojson(separators=(",", ":"), sort_keys=true) }}`, func(text string) string { return text })
	if err != nil {
		return nil, err
	}
	t := &Template{dialect: dialect{answers: parser.K3Syntax(), switches: []string{"thinking"}, efforts: []string{"low", "high", "max"}}}
	t.encode = func(ctx context.Context, messages []message.Message, opts Options, maxTokens int) ([]int, error) {
		return tokens.Write(ctx, !opts.AddSpecialTokens, maxTokens, func(w *tokenizer.Writer) error {
			p := k3Prompt{Writer: w, dialect: &t.dialect, toJSON: func(value any) (string, error) {
				return compact.Render(ctx, map[string]any{"value": value})
			}}
			return p.write(messages, opts)
		})
	}
	return t, nil
}

// A k3Prompt writes one conversation.
type k3Prompt struct {
	*tokenizer.Writer
	dialect *dialect
	// toJSON writes as Python does, without spaces and with sorted keys.
	toJSON   func(value any) (string, error)
	thinking bool
	// calls are those of the assistant's latest message, of which results have been answered.
	calls   []message.ToolCall
	results int
}

func (p *k3Prompt) write(messages []message.Message, opts Options) error {
	var err error
	if opts.Variables, err = k3Variables(opts.Variables); err != nil {
		return err
	}
	if err := p.opening(opts); err != nil {
		return err
	}
	messages = k3SortResults(messages)
	closed := len(messages)
	if opts.ContinueFinalMessage {
		closed--
	}
	for i, m := range messages[:closed] {
		if err := p.message(m, false); err != nil {
			return fault.In(err, "message %d", i)
		} else if p.Err() != nil {
			return p.Err()
		}
	}
	// These describe the next message, so they come before a message that is continued.
	if err := p.demands(opts); err != nil {
		return err
	}
	switch {
	case opts.ContinueFinalMessage:
		return p.message(messages[closed], true)
	case !opts.NoGenerationPrompt && opts.Variables["add_generation_prompt"] != false:
		p.open("message", "role", "assistant")
		p.open(map[bool]string{true: "think", false: "response"}[p.thinking])
	}
	return nil
}

// k3Variables returns those that the format reads, as a template would see them. Over HTTP, they come as JSON text.
func k3Variables(given map[string]any) (map[string]any, error) {
	variables := map[string]any{}
	for _, name := range append(thinkingSwitches(), effortVariable, k3EffortVariable, "add_generation_prompt") {
		value, found := given[name]
		if !found {
			continue
		}
		data, err := new(pyjinja.ValueCount).Marshal(value)
		if value = nil; err == nil {
			err = json.Unmarshal(data, &value)
		}
		if variables[name] = value; err != nil {
			return nil, fault.In(err, "the template variable %q", name)
		}
	}
	return variables, nil
}

// opening declares the tools and the effort.
func (p *k3Prompt) opening(opts Options) error {
	variables := opts.Variables
	if err := p.dialect.setReasoning(variables, opts); err != nil {
		return err
	}
	thinking, given := variables["thinking"].(bool)
	if !given && variables["thinking"] != nil {
		return errors.New(`the template variable "thinking" must be true or false`)
	}
	p.thinking = thinking || !given
	if len(opts.Tools) > 0 {
		tools, err := p.toJSON(templateTools(opts.Tools))
		if err != nil {
			return err
		}
		p.notice("tool-declare", fmt.Sprintf(k3Tools, tools))
	}
	effort, given := variables[k3EffortVariable]
	if !given {
		effort = "max"
		if word, _ := variables[effortVariable].(string); slices.Contains(efforts(), word) {
			effort = cmp.Or(p.dialect.nearestEffort(word), "low")
		}
	}
	if effort == nil || !p.thinking {
		return nil
	}
	if word, _ := effort.(string); !slices.Contains(p.dialect.efforts, word) {
		return fmt.Errorf("the template variable %q must be low, high or max", k3EffortVariable)
	}
	p.notice("thinking-effort", fmt.Sprintf(k3Effort, effort))
	return nil
}

// demands writes the system messages that require or ban calls, and that ask for JSON.
func (p *k3Prompt) demands(opts Options) error {
	switch {
	case opts.ToolChoice.Requires():
		p.notice("tool-choice", k3Required)
	case opts.ToolChoice.Mode == message.ToolsNone && len(opts.Tools) > 0:
		p.notice("tool-choice", k3NoCalls)
	}
	switch {
	case len(opts.ResponseSchema) > 0:
		if !json.Valid(opts.ResponseSchema) || tokenizer.CheckUTF8(string(opts.ResponseSchema)) != nil {
			return errors.New("the schema of the response format is not JSON")
		}
		schema, err := p.toJSON(opts.ResponseSchema)
		if err != nil {
			return err
		}
		p.notice("response-format", fmt.Sprintf(k3Format+k3Schema, "json_schema", schema))
	case opts.RespondInJSON:
		p.notice("response-format", fmt.Sprintf(k3Format, "json_object"))
	}
	return nil
}

// message stops within a message that is continued.
func (p *k3Prompt) message(m message.Message, continued bool) error {
	if continued {
		if err := checkContinued(m, p.thinking); err != nil {
			return err
		}
	}
	if err := p.header(m); err != nil {
		return err
	}
	assistant := m.Role == "assistant"
	if assistant && p.thinking {
		p.open("think")
		if p.Text(m.Reasoning); continued && m.Continuation() == message.InReasoning {
			return nil
		}
		p.close("think")
	}
	if assistant {
		p.open("response")
	}
	p.Text(m.Content)
	for _, part := range m.Parts {
		p.Text(part.Text)
	}
	if continued {
		return nil
	}
	if assistant {
		p.close("response")
		p.writeCalls(m.ToolCalls)
	}
	p.endMessage()
	return nil
}

func (p *k3Prompt) header(m message.Message) error {
	switch m.Role {
	case "tool":
		if m.Name == "" && p.results < len(p.calls) {
			m.Name = p.calls[p.results].Name
		}
		if p.results++; m.Name == "" {
			return errors.New("a tool's result needs a name, or a call that it answers")
		}
		p.open("message", "role", "tool", "tool", m.Name, "index", strconv.Itoa(p.results))
		return nil
	case "assistant":
		p.calls, p.results = m.ToolCalls, 0
	case "developer":
		m.Role = "system"
	case "system", "user":
	default:
		return fmt.Errorf("the role is %.40q; the choices are system, developer, user, assistant and tool", m.Role)
	}
	if m.Name == "" {
		p.open("message", "role", m.Role)
	} else {
		p.open("message", "role", m.Role, "name", m.Name)
	}
	return nil
}

func (p *k3Prompt) notice(kind, text string) {
	p.open("message", "role", "system", "type", kind)
	p.Text(text)
	p.endMessage()
}

func (p *k3Prompt) endMessage() {
	p.close("message")
	p.Marker(tokenizer.K3MessageEnd)
}

// open takes the keys and values of its attributes in turn.
func (p *k3Prompt) open(tag string, attributes ...string) {
	p.Marker(tokenizer.K3Open)
	p.Text(tag)
	for pair := range slices.Chunk(attributes, 2) {
		p.Text(" "+pair[0], `="`, parser.EscapeK3(pair[1]), `"`)
	}
	p.Marker(tokenizer.K3Separator)
}

func (p *k3Prompt) close(tag string) {
	p.Marker(tokenizer.K3Close)
	p.Text(tag)
	p.Marker(tokenizer.K3Separator)
}
