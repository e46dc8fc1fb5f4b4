package quant

import (
	"cmp"
	"encoding/json"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// fp8Rules reads DeepSeek's scheme, in which weight_scale_inv multiplies, despite its name.
func fp8Rules(config []byte) ([]rule, error) {
	var c struct {
		Format      string        `json:"fmt"`
		Block       pyjson.Counts `json:"weight_block_size"`
		Activations string        `json:"activation_scheme"`
		ScaleFormat string        `json:"scale_fmt"`
		Semantics   string        `json:"weight_scale_semantics"` // GPTQModel's scales divide
	}
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, err
	}
	st := storage{format: FP8, codes: "weight", scales: []string{"weight_scale_inv", "weight_scale"}}
	switch {
	case cmp.Or(c.Format, "e4m3") != "e4m3":
		return refuseAll("fmt %q", c.Format), nil
	case c.Semantics != "":
		return refuseAll("weight_scale_semantics %q", c.Semantics), nil
	case len(c.Block) == 2 && min(c.Block[0], c.Block[1]) > 0:
		st.blockRows, st.blockCols = c.Block[0], c.Block[1]
		st.activations = Activations{Group: c.Block[1], MinScale: float32(1e-4) / e4m3Largest, PowerOfTwo: c.ScaleFormat == "ue8m0"}
	case c.Block != nil:
		return refuseAll("weight_block_size %v", c.Block), nil
	}
	if st.activations.Format = FP8; c.Activations == "static" {
		st.inputScales = inputScaleNames
	}
	return []rule{{storage: st}}, nil
}
