package template

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/typescript"
)

// typeScriptVariable is where the templates of Kimi K2.5 and later look for their tools.
const typeScriptVariable = "tools_ts_str"

const noParameters = `{"type": "object", "properties": {}}`

// findToolsFault returns an error for a template that cannot render tools and calls. A template that merely has no
// place for them is no error, since they are written into its messages as text.
func (t *Template) findToolsFault() error {
	const id = "probe6789"
	call := templateMessage{Role: "assistant", Content: "", ToolCalls: []templateCall{newTemplateCall(id, "f", json.RawMessage("{}"))}}
	_, err := t.run(context.Background(), map[string]any{
		"tools":    templateTools([]message.Tool{{Name: "f", Description: "a", Parameters: json.RawMessage(noParameters)}}),
		"messages": []templateMessage{probeQuestion, call, {Role: "tool", Content: "a", ToolCallID: id}},
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return fmt.Errorf("the chat template fails on tools and calls: %w", err)
}

func (d *dialect) toolVariables(tools []message.Tool) (map[string]any, error) {
	switch {
	case len(tools) == 0:
		return map[string]any{}, nil
	case d.wantsTypeScript:
		return typeScriptVariables(tools)
	}
	converted := templateTools(tools)
	for i := range converted {
		f := &converted[i].Function
		if d.needsDescription {
			f.Description = &tools[i].Description
		}
		if d.needsParameters && f.Parameters == nil {
			f.Parameters = json.RawMessage(noParameters)
		}
		if d.isHarmony {
			f.Parameters = withDefaultsAsText(f.Parameters)
		}
	}
	return map[string]any{"tools": converted}, nil
}

func declaration(tool message.Tool) declaredFunction {
	f := declaredFunction{Name: tool.Name, Parameters: tool.Schema(), Strict: tool.Strict}
	if tool.Description != "" {
		f.Description = &tool.Description
	}
	return f
}

func templateTools(tools []message.Tool) []templateTool {
	converted := make([]templateTool, len(tools))
	for i, tool := range tools {
		converted[i] = templateTool{"function", declaration(tool)}
	}
	return converted
}

// typeScriptVariables does what Moonshot's tokenizer does before it renders: it sorts the tools'
// keys at every depth, and adds their declarations unless a schema cannot be converted.
func typeScriptVariables(tools []message.Tool) (map[string]any, error) {
	data, err := new(pyjinja.ValueCount).Marshal(templateTools(tools))
	if err != nil {
		return nil, err
	}
	var sorted []map[string]any // maps are written in the order of their keys
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&sorted); err != nil {
		return nil, fault.In(err, "the tools")
	}
	functions := make([]typescript.Function, len(tools))
	for i, tool := range tools {
		function, _ := sorted[i]["function"].(map[string]any)
		parameters, _ := function["parameters"].(map[string]any)
		functions[i] = typescript.Function{Name: tool.Name, Description: tool.Description, Parameters: parameters}
	}
	variables := map[string]any{"tools": sorted}
	declarations, err := typescript.Declare(functions)
	if declarations != "" {
		variables[typeScriptVariable] = declarations
	}
	return variables, err
}
