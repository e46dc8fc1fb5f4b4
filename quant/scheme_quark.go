package quant

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

type quarkLayer struct {
	// A list in place of an object quantizes in two stages.
	Weight json.RawMessage `json:"weight"`
	Inputs json.RawMessage `json:"input_tensors"`
}

type quarkArgs struct {
	Type        string        `json:"dtype"`
	Scheme      string        `json:"qscheme"`
	Axis        pyjson.Count  `json:"ch_axis"`
	GroupSize   pyjson.Count  `json:"group_size"`
	Block       pyjson.Counts `json:"block_size"`
	Dynamic     bool          `json:"is_dynamic"`
	ScaleFormat string        `json:"scale_format"`
	ScaleRule   string        `json:"scale_calculation_mode"`
}

func quarkRules(config []byte) ([]rule, error) {
	var c struct {
		Global     quarkLayer      `json:"global_quant_config"`
		Layers     json.RawMessage `json:"layer_quant_config"`
		LayerTypes map[string]any  `json:"layer_type_quant_config"`
		Algorithms any             `json:"algo_config"`
	}
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, err
	}
	if len(c.LayerTypes) > 0 {
		return refuseAll("a layer_type_quant_config"), nil
	}
	algorithms, isList := c.Algorithms.([]any)
	if !isList { // older versions have one or none
		algorithms = []any{c.Algorithms}
	}
	for _, algorithm := range algorithms {
		fields, _ := algorithm.(map[string]any)
		if name := fmt.Sprint(fields["name"]); strings.Contains(name, "rot") { // rotations may need work at run time
			return refuseAll("%q in algo_config", name), nil
		}
	}
	layers, err := orderedFields(c.Layers)
	var names, globs []rule // a whole name wins over any pattern
	var compiler patterns
	for _, entry := range layers {
		var layer quarkLayer
		if err := json.Unmarshal(entry.value, &layer); err != nil {
			return nil, err
		}
		if strings.ContainsAny(entry.key, "*?[") {
			globs = append(globs, compiler.rule(fromGlob(entry.key), layer.storage()))
		} else {
			names = append(names, nameRule(entry.key, layer.storage()))
		}
	}
	return slices.Concat(names, globs, []rule{{storage: c.Global.storage()}}), err
}

func (l quarkLayer) storage() storage {
	var w, inputs *quarkArgs
	if json.Unmarshal(l.Weight, &w) != nil || w == nil {
		return refuse("a weight of %.60s", l.Weight)
	}
	st := storage{format: w.format(), codes: "weight", scales: []string{"weight_scale"}}
	switch {
	case st.format == MXFP4:
		st.blockRows, st.blockCols = 1, mxfp4Group
	case st.format == FP8 && w.Scheme == "per_tensor":
	case st.format == FP8 && w.Scheme == "per_channel" && w.Axis == 0:
		st.blockRows = 1
	case st.format == FP8 && w.Scheme == "per_block" && len(w.Block) == 2 && min(w.Block[0], w.Block[1]) > 0:
		st.blockRows, st.blockCols = w.Block[0], w.Block[1]
	default:
		return refuse("a weight of %s", w)
	}
	if len(l.Inputs) > 0 && json.Unmarshal(l.Inputs, &inputs) != nil {
		st.unsupportedActivations = unsupported("input_tensors of %.60s", l.Inputs)
	} else if inputs != nil {
		inputs.setActivations(&st)
	}
	return st
}

func (a *quarkArgs) setActivations(st *storage) {
	st.activations.Format = a.format()
	switch format := a.format(); {
	case format == MXFP4 && a.Dynamic && a.ScaleRule == "even":
	case format == FP8 && a.Dynamic && a.ScaleFormat != "e8m0":
		st.activations.Group = max(int(a.GroupSize), 0)
	case format == FP8 && a.Scheme == "per_tensor":
		st.inputScales = inputScaleNames
	default:
		st.inputScales, st.unsupportedActivations = inputScaleNames, unsupported("input_tensors of %s", a)
	}
}

// format returns "" for numbers that are unsupported.
func (a *quarkArgs) format() Format {
	switch {
	case a.Type == "fp4" && a.Scheme == "per_group" && a.GroupSize == mxfp4Group && a.ScaleFormat == "e8m0":
		return MXFP4
	case a.Type == "fp8_e4m3":
		return FP8
	}
	return ""
}

func (a *quarkArgs) String() string {
	return fmt.Sprintf("dtype %s, qscheme %s, group_size %d, scale_calculation_mode %q", a.Type, a.Scheme, a.GroupSize, a.ScaleRule)
}
