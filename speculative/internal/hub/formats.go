package hub

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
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

// An unsupportedError matches [errors.ErrUnsupported], and keeps its own text.
type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (e unsupportedError) Unwrap() error { return errors.ErrUnsupported }

// explainFormat says what a repository holds instead of a model in safetensors
// files. It returns nil if the listing does not show that.
func (l listing) explainFormat() error {
	if l.has(weightsFile) || l.has(indexFile) {
		return nil
	}
	if l.has(adapterConfigFile) {
		return unsupportedError("the repository holds a LoRA or other PEFT adapter (" + adapterConfigFile + "), not a whole model: " +
			"merge it into its base model with PEFT's merge_and_unload, save that, and give its folder")
	}
	const format = "the repository has no safetensors weights, but %s; %s"
	names := slices.Sorted(maps.Keys(l))
	if i := slices.IndexFunc(names, isGGUF); i >= 0 {
		return unsupportedError(fmt.Sprintf(format, names[i], ggufAdvice))
	}
	if i := slices.IndexFunc(names, isPickle); i >= 0 {
		return unsupportedError(fmt.Sprintf(format, names[i], "PyTorch pickles are not supported: convert the model to safetensors"))
	}
	return nil
}
