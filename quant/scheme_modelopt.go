package quant

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// modelOptLayer is ModelOpt's scheme for all modules, or for one of its quantized_layers.
type modelOptLayer struct {
	Algorithm string       `json:"quant_algo"`
	GroupSize pyjson.Count `json:"group_size"`
}

func modelOptRules(config []byte) ([]rule, error) {
	var all modelOptLayer
	var mixed struct {
		Layers modelOptLayers `json:"quantized_layers"`
	}
	switch err := cmp.Or(json.Unmarshal(config, &all), json.Unmarshal(config, &mixed)); {
	case err != nil:
		return nil, err
	case all.Algorithm == "": // only the cache is quantized
		return nil, nil
	case all.Algorithm != "MIXED_PRECISION":
		return []rule{{storage: all.storage()}}, nil
	case len(mixed.Layers) == 0:
		return refuseAll("quant_algo MIXED_PRECISION without quantized_layers"), nil
	}
	var rules []rule
	for _, algorithm := range []string{"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PB_WO"} {
		rules = append(rules, rule{mixed.Layers.having(algorithm), modelOptLayer{Algorithm: algorithm}.storage()})
	}
	return rules, nil
}

func (l modelOptLayer) storage() storage {
	st := storage{codes: "weight", scales: []string{"weight_scale"}, inputScales: inputScaleNames}
	switch {
	case l.Algorithm == "FP8":
		st.format = FP8
	case l.Algorithm == "FP8_PB_WO":
		st.format, st.blockRows, st.blockCols = FP8, 128, 128
	case l.Algorithm != "NVFP4" && l.Algorithm != "W4A16_NVFP4":
		return refuse("quant_algo %q; the known ones are NVFP4, W4A16_NVFP4, FP8 and FP8_PB_WO", l.Algorithm)
	case cmp.Or(l.GroupSize, nvfp4Group) != nvfp4Group:
		return refuse("NVFP4 with group_size %d", l.GroupSize)
	default:
		st.format, st.blockRows, st.blockCols, st.global = NVFP4, 1, nvfp4Group, "weight_scale_2"
	}
	if l.Algorithm == "NVFP4" || l.Algorithm == "FP8" { // the others round only weights
		st.activations.Format = st.format
	}
	return st
}

// modelOptLayers are named by a module, or by one that holds it, such as a layer's experts.
type modelOptLayers map[string]modelOptLayer

// having refuses an unsupported entry only when its module is read, since it may be in a part that is skipped.
func (layers modelOptLayers) having(algorithm string) matcher {
	return func(module string) (bool, error) {
		for end := len(module); end > 0; end = strings.LastIndexByte(module[:end], '.') {
			if l, listed := layers[module[:end]]; listed {
				return l.Algorithm == algorithm, l.storage().unsupported
			}
		}
		return false, nil
	}
}
