package quant

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// integerConfig is the config of AutoAWQ or GPTQ.
type integerConfig struct {
	Bits      pyjson.Count `json:"bits"`
	GroupSize pyjson.Count `json:"group_size"`

	Version   string `json:"version"`
	ZeroPoint *bool  `json:"zero_point"`

	OldFormat string          `json:"checkpoint_format"`
	Format    string          `json:"format"`
	Dynamic   json.RawMessage `json:"dynamic"`
	Reordered bool            `json:"desc_act"`
}

func (c integerConfig) storage(layout Layout) storage {
	if c.Bits != 4 || c.GroupSize < -1 {
		return refuse("bits %d and group_size %d; only 4 bits are known", c.Bits, c.GroupSize)
	}
	return storage{
		format: Int4, layout: layout, codes: "qweight", scales: []string{"scales"}, zeros: "qzeros", groups: "g_idx",
		blockRows: 1, blockCols: max(int(c.GroupSize), 0), reordered: c.Reordered,
	}
}

func awqRules(config []byte) ([]rule, error) {
	c := integerConfig{Bits: 4, GroupSize: 128, Version: "gemm"}
	switch err := json.Unmarshal(config, &c); {
	case err != nil:
		return nil, err
	case !strings.EqualFold(c.Version, "gemm") || !strings.EqualFold(cmp.Or(c.Format, "gemm"), "gemm"):
		return refuseAll("AWQ version %q; only gemm is known", cmp.Or(c.Format, c.Version)), nil
	case c.ZeroPoint != nil && !*c.ZeroPoint:
		return refuseAll("AWQ without zero_point"), nil
	}
	return c.rules(AWQ)
}

func gptqRules(config []byte) ([]rule, error) {
	c := integerConfig{GroupSize: 128}
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, err
	}
	format := cmp.Or(c.OldFormat, c.Format, "gptq")
	layout, known := map[string]Layout{"gptq": GPTQ, "gptq_v2": GPTQv2}[format]
	if !known {
		return refuseAll("checkpoint_format %q", format), nil
	}
	return c.rules(layout)
}

// rules puts GPTQModel's overrides first. Those that start with "-:" are a skip list.
func (c integerConfig) rules(layout Layout) ([]rule, error) {
	overrides, err := orderedFields(c.Dynamic)
	var rules []rule
	var compiler patterns
	for _, entry := range overrides {
		if strings.HasPrefix(entry.key, "-:") {
			continue
		}
		own := integerConfig{Bits: c.Bits, GroupSize: c.GroupSize}
		if err := json.Unmarshal(entry.value, &own); err != nil {
			return nil, err
		}
		rules = append(rules, compiler.rule(strings.TrimPrefix(entry.key, "+:"), own.storage(layout)))
	}
	return append(rules, rule{storage: c.storage(layout)}), err
}
