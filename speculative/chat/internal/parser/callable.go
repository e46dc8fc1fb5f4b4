package parser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A callable is a tool that a call may name.
type callable struct {
	name string
	// declared is the tool as the request has it.
	declared message.Tool
	// arguments is the grammar of the JSON object of arguments.
	arguments *grammar.Grammar
	// schema is what arguments was compiled from, or nil if it takes any object.
	schema json.RawMessage
	// strict is true if it is an error for a format not to enforce the schema.
	strict bool
}

const (
	anyObject   = `{"type": "object"}`
	emptyObject = `{"type": "object", "additionalProperties": false}`
)

// callables returns the tools that a choice allows.
//
// The schema of a tool that is not strict is enforced too, where possible, if the model may not know how to call
// it. That is so when a call is required, and when the model was not trained on tools.
func (f *Format) callables(ctx context.Context, tools []message.Tool, choice message.ToolChoice) ([]callable, error) {
	unchecked, err := grammar.Schema([]byte(anyObject))
	if err != nil {
		return nil, err
	}
	var allowed []callable
	var budget grammarBudget
	strictNames := map[string]bool{} // of the tools so far, and false for those that are not strict
	for _, tool := range tools {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if !choice.Allows(tool) {
			continue
		}
		c := callable{name: tool.Name, declared: tool, arguments: unchecked, strict: tool.IsStrict()}
		if strict, repeated := strictNames[c.name]; repeated && (strict || c.strict) {
			return nil, fmt.Errorf("the strict tool %q shares its name with another, so its calls cannot be told apart", c.name)
		}
		strictNames[c.name] = c.strict
		if c.strict || tool.Schema() != nil && (choice.Requires() || f.untrained) {
			switch err := c.enforce(tool.Schema()); {
			case err == nil:
				budget.add(c.arguments)
			case c.strict:
				return nil, &strictError{tool.Name, err}
			case errors.Is(err, grammar.ErrTooComplex):
				budget.failures++
			}
		}
		if err := budget.check(); err != nil {
			return nil, err
		}
		allowed = append(allowed, c)
	}
	return allowed, nil
}

// A strictError is why a strict tool's schema cannot be enforced.
type strictError struct {
	name string
	err  error
}

func (e *strictError) Error() string {
	return fmt.Sprintf("in the parameters of the strict tool %q, %v", e.name, e.err)
}

func (e *strictError) Unwrap() error { return e.err }

// ToolName lets a handler name the field at fault.
func (e *strictError) ToolName() string { return e.name }

// mostCalls returns how many calls an answer may have, or -1 for any number. A model that was not trained on tools
// gets one, since its second call would usually repeat its first.
func (f *Format) mostCalls(choice message.ToolChoice) int {
	if choice.OneCall || f.untrained {
		return 1
	}
	return -1
}

// enforce compiles the schema of the arguments. It changes nothing if it fails.
func (c *callable) enforce(parameters json.RawMessage) error {
	schema, err := onlyObjects(parameters)
	if err != nil {
		return err
	}
	arguments, err := grammar.Schema(schema)
	if err == nil {
		c.schema, c.arguments = schema, arguments
	}
	return err
}

// onlyObjects narrows a schema to the objects that it takes. Without one, a tool has no parameters.
func onlyObjects(schema json.RawMessage) (json.RawMessage, error) {
	if schema == nil {
		return json.RawMessage(emptyObject), nil
	}
	var keywords pyjson.Object
	if err := json.Unmarshal(schema, &keywords); err != nil {
		return nil, err
	}
	var one string
	var several []string
	if declared := keywords["type"]; declared != nil {
		_, _ = json.Unmarshal(declared, &one), json.Unmarshal(declared, &several)
		if one != "object" && !slices.Contains(several, "object") {
			return nil, errors.New(`"type" must allow an object`)
		}
	}
	// Drafts 4 to 7 would ignore a type beside a $ref.
	if keywords.Has("$ref") && keywords.Has("$schema") {
		var all []json.RawMessage
		if keywords.Has("allOf") && json.Unmarshal(keywords["allOf"], &all) != nil {
			return nil, errors.New(`"allOf" must be a list`)
		}
		keywords["allOf"], _ = json.Marshal(append(all, keywords.Only("$ref").Text())) // which were read as JSON
		delete(keywords, "$ref")
	} else if one == "object" {
		return schema, nil
	}
	keywords["type"] = json.RawMessage(`"object"`)
	return keywords.Text(), nil
}

// eitherTool matches the grammar that each returns for any one of the tools.
func eitherTool(tools []callable, each func(callable) *grammar.Grammar) *grammar.Grammar {
	all := make([]*grammar.Grammar, len(tools))
	for i, tool := range tools {
		all[i] = each(tool)
	}
	return grammar.Either(all...)
}

// separated matches from one to most items, or any number if most is negative.
func separated(item, separator *grammar.Grammar, most int) *grammar.Grammar {
	return grammar.Sequence(item, grammar.Repeat(grammar.Sequence(separator, item), 0, max(most-1, -1)))
}

// pattern compiles a regular expression that is known to be valid.
func pattern(expression string) *grammar.Grammar {
	g, _ := grammar.Regexp(expression) // NewMask would report a nil grammar
	return g
}

func unwritable(what, name string) error {
	return fault.Unsupported("the %s %q, which cannot be written in this model's calls", what, name)
}
