package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/safetensors"
)

// These say what to do with a kind of checkpoint that cannot be opened.
const (
	ggufAdvice    = "use the model's safetensors release, which can be quantized as it loads"
	adapterAdvice = "merge it into %s with PEFT's merge_and_unload, and give the folder that save_pretrained then writes"
	// oldEagleAdvice is for EAGLE-1 and EAGLE-2, whose heads are the same.
	oldEagleAdvice = "as the draft, use an EAGLE-3 head that was trained for the model, a smaller model, or suffix lookup"
)

// A kindError says what a path holds in place of a model.
type kindError struct {
	path, kind, advice string
	// lacksFiles is set for a folder without a config or without safetensors weights.
	lacksFiles bool
}

func (e *kindError) Error() string {
	return fmt.Sprintf("%s %s, which is not supported; %s", e.path, e.kind, e.advice)
}

func (e *kindError) Is(target error) bool {
	return target == errors.ErrUnsupported || target == fs.ErrNotExist && e.lacksFiles
}

// RefuseOtherKinds returns an error that says what to do if path is a GGUF file or a folder of
// them, a LoRA adapter, or an EAGLE-1 or EAGLE-2 head. It leaves every other fault to the loader.
func RefuseOtherKinds(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return refuseFile(path)
	} else if err == nil && info.IsDir() {
		return refuseFolder(path)
	}
	return nil
}

func refuseFolder(path string) error {
	has := func(patterns ...string) bool { return firstMatch(path, patterns...) != "" }
	hasWeights := has("model.safetensors", "model.safetensors.index.json")
	if (!hasWeights || !has(ConfigFile)) && has("adapter_config.json", "adapter_model.*") {
		return &kindError{path, "is a LoRA adapter without its model", adapterAdviceFor(path), true}
	}
	if name := firstMatch(path, "*.[gG][gG][uU][fF]", "*/*.gguf"); !hasWeights && name != "" {
		return &kindError{path, "holds " + name + ", a model in the GGUF format", ggufAdvice, true}
	}
	file, id, _ := readConfig(path)
	var layers pyjson.Count
	_ = pyjson.Unmarshal(file["num_hidden_layers"], &layers)
	const mostHeadLayers = 3 // so that a large model's headers are not read twice
	switch {
	case id.namesOldEagle() || hasWeights && layers > 0 && layers <= mostHeadLayers && hasOldEagleTensors(path):
		return &kindError{path, "is an EAGLE-1 or EAGLE-2 head", oldEagleAdvice, false}
	case !hasWeights && layers == 1 && !id.IsEagle() && has("pytorch_model.bin"):
		return &kindError{path, "has one layer in a PyTorch pickle, and so looks like an EAGLE-1 or EAGLE-2 head", oldEagleAdvice, true}
	}
	return nil
}

func refuseFile(path string) error {
	var magic [4]byte
	if file, err := os.Open(path); err == nil {
		_, _ = io.ReadFull(file, magic[:])
		_ = file.Close()
	}
	switch name := strings.ToLower(filepath.Base(path)); {
	case string(magic[:]) == "GGUF" || strings.HasSuffix(name, ".gguf"):
		return &kindError{path: path, kind: "is a file in the GGUF format", advice: ggufAdvice}
	case strings.HasPrefix(name, "adapter_model."):
		return &kindError{path: path, kind: "is a LoRA adapter", advice: adapterAdviceFor(filepath.Dir(path))}
	}
	return nil
}

// firstMatch returns "" if no file in dir matches a pattern.
func firstMatch(dir string, patterns ...string) string {
	for _, pattern := range patterns {
		if names, _ := fs.Glob(os.DirFS(dir), pattern); len(names) > 0 {
			return names[0]
		}
	}
	return ""
}

func adapterAdviceFor(dir string) string {
	var adapter struct {
		Base string `json:"base_model_name_or_path"`
	}
	if _, err := ReadJSON(dir, "adapter_config.json", &adapter); err != nil || adapter.Base == "" {
		adapter.Base = "its base model"
	}
	return fmt.Sprintf(adapterAdvice, adapter.Base)
}

// namesOldEagle knows the names that speculators, vLLM and SGLang give such a head.
func (id Identity) namesOldEagle() bool {
	class := id.Class()
	if id.Speculator != "" || strings.Contains(strings.ToLower(class), "eagle3") {
		return id.Speculator == "eagle"
	}
	return id.ModelType == "eagle" || class == "EAGLEModel" || strings.HasSuffix(class, "ForCausalLMEagle") ||
		strings.HasPrefix(class, "Eagle") && strings.HasSuffix(class, "ForCausalLM")
}

// hasOldEagleTensors finds a head whose config is that of its model, with fewer layers.
// Its fc joins an embedding and a hidden state, and it lacks EAGLE-3's hidden_norm.
func hasOldEagleTensors(dir string) bool {
	files, err := safetensors.Open(dir)
	if err != nil {
		return false
	}
	defer func() { _ = files.Close() }()
	joinsTwo := func(name string) bool {
		fc, _ := files.Tensor(name)
		return len(fc.Shape) == 2 && fc.Shape[1] == 2*fc.Shape[0]
	}
	return (joinsTwo("fc.weight") || joinsTwo("model.fc.weight")) &&
		!slices.ContainsFunc(files.Names(), func(name string) bool { return strings.HasSuffix(name, "hidden_norm.weight") })
}
