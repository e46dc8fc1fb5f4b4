package main

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/eaglet/eaglet/safetensors"
)

// stackedExperts matches a tensor that holds one matrix of every expert. In the first of each
// pair of names, an expert's gate lies above its up.
var stackedExperts = regexp.MustCompile(`^(.*\.)(?:(input_linear\.weight|experts\.gate_up_proj)|output_linear\.weight|experts\.down_proj)$`)

// A source is a checkpoint in which each expert has linear modules of its own, since the
// quantized layouts have no form for a stack.
type source struct {
	files   *safetensors.Checkpoint
	tensors map[string]safetensors.Tensor
}

func newSource(files *safetensors.Checkpoint) source {
	s := source{files, map[string]safetensors.Tensor{}}
	for _, name := range files.Names() {
		t, _ := files.Tensor(name)
		match, modules := stackedExperts.FindStringSubmatch(name), []string{"down_proj"}
		if match != nil && match[2] != "" {
			modules = []string{"gate_proj", "up_proj"}
		}
		if match == nil || len(t.Shape) != 3 || len(t.Data) == 0 || t.Shape[1]%len(modules) != 0 {
			s.tensors[name] = t
			continue
		}
		for i, data := range slices.Collect(slices.Chunk(t.Data, max(len(t.Data)/t.Shape[0]/len(modules), 1))) {
			own := fmt.Sprintf("%sexperts.%d.%s.weight", match[1], i/len(modules), modules[i%len(modules)])
			s.tensors[own] = safetensors.Tensor{Name: own, DType: t.DType, Shape: []int{t.Shape[1] / len(modules), t.Shape[2]}, Data: data}
		}
	}
	return s
}

// sorted returns the tensors in order of name.
func (s source) sorted() []safetensors.Tensor {
	return slices.SortedFunc(maps.Values(s.tensors), func(a, b safetensors.Tensor) int { return cmp.Compare(a.Name, b.Name) })
}
