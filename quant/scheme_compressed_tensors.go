package quant

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// A compressedGroup is an entry of config_groups.
type compressedGroup struct {
	Targets []string        `json:"targets"`
	Format  string          `json:"format"`
	Weights *compressedArgs `json:"weights"`
	Inputs  *compressedArgs `json:"input_activations"`
}

type compressedArgs struct {
	Bits      pyjson.Count  `json:"num_bits"`
	Type      string        `json:"type"`
	Strategy  string        `json:"strategy"`
	GroupSize pyjson.Count  `json:"group_size,omitempty"`
	Block     pyjson.Counts `json:"block_structure,omitempty"`
	Symmetric *bool         `json:"symmetric"`
	Dynamic   any           `json:"dynamic"` // true, false or "local"
	ScaleType string        `json:"scale_dtype,omitempty"`
	Order     any           `json:"actorder,omitempty"`
}

// compressedFormats gives each format's name in compressed-tensors.
var compressedFormats = map[Format]string{
	Int4: "pack-quantized", FP8: "float-quantized", MXFP4: "mxfp4-pack-quantized", NVFP4: "nvfp4-pack-quantized",
}

func compressedTensorsRules(config []byte) ([]rule, error) {
	var c struct {
		Groups     json.RawMessage `json:"config_groups"`
		Format     string          `json:"format"`
		Transforms map[string]any  `json:"transform_config"`
		Sparsity   map[string]any  `json:"sparsity_config"`
	}
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, err
	}
	if len(c.Transforms) > 0 {
		return refuseAll("a transform_config"), nil
	}
	if len(c.Sparsity) > 0 && c.Sparsity["format"] != "dense" {
		return refuseAll("a sparsity_config"), nil
	}
	groups, err := orderedFields(c.Groups)
	targets := map[string]storage{} // the last group that has a target keeps it
	for _, entry := range groups {
		var group compressedGroup
		if err := json.Unmarshal(entry.value, &group); err != nil {
			return nil, err
		}
		st := group.storage(cmp.Or(group.Format, c.Format))
		if len(groups) == 1 { // its targets may spell names as transformers renames them
			return []rule{{storage: st}}, nil
		}
		for _, target := range group.Targets {
			targets[target] = st
		}
	}
	return targetRules(targets), err
}

// targetRules has the library's order: names, then patterns sorted as text, and then classes.
func targetRules(targets map[string]storage) []rule {
	var names, expressions, classes []rule
	var compiler patterns
	for _, target := range slices.Sorted(maps.Keys(targets)) {
		st := targets[target]
		if pattern, isPattern := strings.CutPrefix(target, "re:"); isPattern {
			expressions = append(expressions, compiler.rule(pattern, st))
		} else if target == "Linear" || target == "Embedding" {
			classes = append(classes, rule{func(module string) (bool, error) {
				return strings.HasSuffix(module, "embed_tokens") == (target == "Embedding"), nil
			}, st})
		} else {
			names = append(names, nameRule(target, st))
		}
	}
	return slices.Concat(names, expressions, classes)
}

func (g compressedGroup) storage(format string) storage {
	w := g.Weights
	if w == nil {
		return refuse("a group without weights")
	}
	st := storage{format: w.format(), codes: "weight_packed", scales: []string{"weight_scale"}, blockRows: 1}
	switch strategy := w.strategy(); {
	case strategy == "channel":
	case strategy == "tensor" && st.format == FP8:
		st.blockRows = 0
	case strategy == "block" && st.format == FP8 && len(w.Block) == 2 && min(w.Block[0], w.Block[1]) > 0:
		st.blockRows, st.blockCols = w.Block[0], w.Block[1]
	case (strategy == "group" || strategy == "tensor_group") && w.GroupSize > 0:
		st.blockCols = int(w.GroupSize)
	default:
		st.format = ""
	}
	if st.format == "" || w.asymmetric() && st.format != Int4 {
		return refuse("weights of %s", w)
	}
	if format != compressedFormats[st.format] && format != "mixed-precision" && (format != "naive-quantized" || st.format != FP8) {
		return refuse("format %q for weights of %s", format, w)
	}
	switch st.format {
	case FP8:
		st.codes = "weight"
	case NVFP4:
		st.global, st.divide = "weight_global_scale", true
	case Int4:
		st.reordered = w.Order == true || w.Order == "group" || w.Order == "dynamic"
		if st.shape, st.groups = "weight_shape", "weight_g_idx"; w.asymmetric() {
			st.zeros = "weight_zero_point"
		}
	}
	if g.Inputs != nil {
		g.Inputs.setActivations(&st)
	}
	return st
}

func (a *compressedArgs) setActivations(st *storage) {
	st.activations.Format = a.format()
	switch format, dynamic := a.format(), a.Dynamic == true; {
	case format == MXFP4 && dynamic:
	case format == NVFP4 && !dynamic:
		st.inputScales, st.divide = []string{"input_global_scale"}, true
	case format == FP8 && dynamic: // a scale for the whole tensor would depend on the batch
		st.activations.Group = max(int(a.GroupSize), 0)
	case format == FP8 && a.strategy() == "tensor":
		st.inputScales = inputScaleNames
	default:
		st.inputScales, st.unsupportedActivations = inputScaleNames, unsupported("input_activations of %s", a)
	}
}

// format returns "" for numbers that are unsupported.
func (a *compressedArgs) format() Format {
	switch float := a.Type == "float"; {
	case a.Bits == 4 && cmp.Or(a.Type, "int") == "int":
		return Int4
	case a.Bits == 8 && float && a.ScaleType != "torch.uint8":
		return FP8
	case a.Bits == 4 && float && a.GroupSize == mxfp4Group:
		return MXFP4
	case a.Bits == 4 && float && a.GroupSize == nvfp4Group:
		return NVFP4
	}
	return ""
}

// strategy fills in a missing one as the library does.
func (a *compressedArgs) strategy() string {
	switch {
	case a.Strategy != "":
		return a.Strategy
	case a.GroupSize > 0:
		return "group"
	case a.GroupSize < 0:
		return "channel"
	}
	return "tensor"
}

func (a *compressedArgs) asymmetric() bool { return a.Symmetric != nil && !*a.Symmetric }

func (a *compressedArgs) String() string {
	return fmt.Sprintf("num_bits %d, type %s, strategy %s, group_size %d, symmetric %t", a.Bits, a.Type, a.strategy(), a.GroupSize, !a.asymmetric())
}
