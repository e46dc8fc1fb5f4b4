package hub

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

const (
	adapterConfigFile = "adapter_config.json"
	ggufAdvice        = "the GGUF format is not supported; use the model's safetensors release"
)

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

func isPickle(name string) bool {
	ext := path.Ext(name)
	return ext == ".pt" || ext == ".pth" || ext == ".bin" && strings.HasPrefix(path.Base(name), "pytorch_model")
}

// explainFormat says what a repository holds instead of a model in safetensors
// files. It returns nil if the listing does not show that.
func (l listing) explainFormat() error {
	if l.has(weightsFile) || l.has(indexFile) {
		return nil
	}
	if l.has(adapterConfigFile) {
		return fault.Errorf(errors.ErrUnsupported, "the repository holds a LoRA or other PEFT adapter (%s), not a whole model: "+
			"merge it into its base model with PEFT's merge_and_unload, save that, and give its folder", adapterConfigFile)
	}
	const format = "the repository has no safetensors weights, but %s; %s"
	names := slices.Sorted(maps.Keys(l))
	if i := slices.IndexFunc(names, isGGUF); i >= 0 {
		return fault.Errorf(errors.ErrUnsupported, format, names[i], ggufAdvice)
	}
	if i := slices.IndexFunc(names, isPickle); i >= 0 {
		return fault.Errorf(errors.ErrUnsupported, format, names[i], "PyTorch pickles are not supported: convert the model to safetensors")
	}
	return nil
}
