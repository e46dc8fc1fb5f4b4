package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

// projection matches the linear modules of decoder layers. It does not match a router, mlp.gate.
var projection = regexp.MustCompile(`^(language_model\.)?model\.(language_model\.)?(layers|blocks)\.\d+\.` +
	`(self_attn|linear_attn|mlp|block_sparse_moe\.(shared_)?experts)\.[\w.]+(_proj(_with_mqa|_qkv|_z)?|\.w[123])$`)

// decayOrGate matches a recurrent layer's small projections, whose errors would add up from token to token.
var decayOrGate = regexp.MustCompile(`\.([fg]_[ab]|b)_proj$`)

// fusedName gives one name to the modules that other engines join into one matrix.
var fusedName = strings.NewReplacer(
	".k_proj", ".q_proj", ".v_proj", ".q_proj", ".up_proj", ".gate_proj", ".kv_a_proj_with_mqa", ".q_a_proj", ".in_proj_z", ".in_proj_qkv", ".w3", ".w1",
).Replace

// A plan says what becomes of a checkpoint's linear modules.
type plan struct {
	// fusedWith maps each weight that will be quantized to all the weights that share its global scale, itself
	// included.
	fusedWith map[string][]string
	// ignored lists the linear modules that stay as they are. ragged counts those whose width is not a whole number
	// of groups.
	ignored []string
	ragged  int
}

// newPlan reads no tensor's data.
func newPlan(source source, format quant.Format, ignore []*regexp.Regexp) (plan, error) {
	p := plan{fusedWith: map[string][]string{}}
	groups := map[string][]string{}
	unmatched := slices.Clone(ignore)
	for _, t := range source.sorted() {
		if strings.HasSuffix(t.Name, "experts.gate_up_proj_bias") {
			return p, fault.Errorf(errors.ErrUnsupported, "gpt-oss cannot be written, since tensor %s shows experts that have no form in compressed-tensors; "+
				"use the published MXFP4, or pack this model as it is opened, with -quantize", t.Name)
		}
		module, isWeight := strings.CutSuffix(t.Name, ".weight")
		if !isWeight || len(t.Shape) != 2 {
			continue
		}
		matches := func(pattern *regexp.Regexp) bool { return pattern.MatchString(module) }
		unmatched = slices.DeleteFunc(unmatched, matches)
		if root, isTable := strings.CutSuffix(strings.Replace(module, "model.language_model.", "model.", 1), "model.embed_tokens"); isTable {
			p.ignored = append(p.ignored, root+"lm_head") // loaders have one even if it is tied and absent
		} else if !matches(projection) || matches(decayOrGate) || slices.ContainsFunc(ignore, matches) {
			p.ignored = append(p.ignored, module)
		} else if _, err := quant.FromTensor(t); err != nil {
			return p, fmt.Errorf("the source is already quantized, or malformed (%w)", err)
		} else if fillsBlocks(t.Shape[1], format) {
			groups[fusedName(module)] = append(groups[fusedName(module)], t.Name)
		} else {
			p.ignored, p.ragged = append(p.ignored, module), p.ragged+1
		}
	}
	for _, group := range groups {
		for _, name := range group {
			p.fusedWith[name] = group
		}
	}
	slices.Sort(p.ignored)
	p.ignored = slices.Compact(p.ignored)
	switch {
	case len(unmatched) > 0:
		return p, fmt.Errorf("-ignore %s matches no module", unmatched[0])
	case len(groups) > 0:
		return p, nil
	case p.ragged > 0:
		return p, fmt.Errorf("there is nothing to quantize, since none of the %d modules is a whole number of %s groups wide; fp8 takes any width", p.ragged, format)
	}
	return p, errors.New("there is nothing to quantize, since the source has no projections under model.layers, or -ignore matches them all")
}

// fillsBlocks tries one row of zeros, and so needs no table of the formats' blocks.
func fillsBlocks(cols int, format quant.Format) bool {
	row := quant.Matrix{Format: quant.BF16, Rows: 1, Cols: cols, Data: make([]byte, 2*cols)}
	packed, err := quant.Quantize(row, quant.QuantizeOptions{Format: format})
	_, refusal := quant.Tensors("", packed)
	return cmp.Or(err, refusal) == nil
}
