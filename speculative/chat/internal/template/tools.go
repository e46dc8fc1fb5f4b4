package template

import (
	"bytes"
	"encoding/json"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/typescript"
)

// typeScriptVariable is where the templates of Kimi K2.5 and later look for their tools.
const typeScriptVariable = "tools_ts_str"

func (d *dialect) toolVariables(tools []message.Tool) (map[string]any, error) {
	switch {
	case len(tools) == 0:
		return map[string]any{}, nil
	case d.wantsTypeScript:
		return typeScriptVariables(tools)
	}
	return map[string]any{"tools": templateTools(tools)}, nil
}

func templateTools(tools []message.Tool) []templateTool {
	converted := make([]templateTool, len(tools))
	for i, tool := range tools {
		converted[i] = templateTool{"function", declaredFunction{tool.Name, tool.Description, tool.Schema(), tool.Strict}}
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
