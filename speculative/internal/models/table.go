package models

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// An architecture is a class of transformers, or of a trainer of drafts.
type architecture struct {
	// classes are its names in architectures. types are those in model_type, or in speculators_model_type.
	classes, types []string
	// These read its config as a target's, an EAGLE head's or a block draft's. Any may be nil.
	target func(pyjson.Object) (Target, error)
	head   func(pyjson.Object, HeadOptions) (*Eagle3, error)
	block  func(pyjson.Object, HeadOptions) (*Block, error)
	// vision reads the config of a target's vision tower. It may be nil.
	vision func(pyjson.Object) (*Vision, error)
}

type names = []string

var architectures = []architecture{
	{classes: names{"KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"}, types: names{"kimi_k25"}, target: readKimiK25, vision: readMoonViT},
	{classes: names{"KimiK3ForConditionalGeneration"}, types: names{"kimi_k3"}, target: readKimiK3},
	{classes: names{"KimiLinearForCausalLM"}, types: names{"kimi_linear"}, target: readKimiLinear},
	{classes: names{"DeepseekV3ForCausalLM"}, types: deepSeekTypes, target: readDeepSeek},
	// SafeAILab's heads call themselves LlamaForCausalLM too.
	{classes: names{"LlamaForCausalLM"}, types: names{"llama"}, target: readLlama, head: readLlamaEagle3},
	{classes: names{"GptOssForCausalLM"}, types: names{"gpt_oss"}, target: readGPTOSS},
	{classes: names{"GraniteMoeForCausalLM"}, types: names{"granitemoe"}, target: readGraniteMoE},
	{classes: names{"MistralForCausalLM", "MinistralForCausalLM"}, types: names{"mistral", "ministral"}, target: readMistral},
	{classes: names{"Qwen2ForCausalLM"}, types: names{"qwen2"}, target: readQwen2},
	{classes: names{"Qwen3ForCausalLM"}, types: names{"qwen3"}, target: readQwen3},
	{classes: names{"Qwen3MoeForCausalLM"}, types: names{"qwen3_moe"}, target: readQwen3MoE},
	{classes: names{"Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"}, types: names{"qwen3_5", "qwen3_5_text"}, target: readQwen35},
	{classes: names{"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"}, types: names{"qwen3_5_moe", "qwen3_5_moe_text"}, target: readQwen35MoE},

	{classes: names{"Eagle3DeepseekV2ForCausalLM", "Eagle3DeepseekV3ForCausalLM"}, head: readLatentEagle3},
	{classes: names{"LlamaForCausalLMEagle3", "Eagle3LlamaForCausalLM"}, head: readLlamaEagle3},
	{classes: names{"Eagle3Qwen3ForCausalLM"}, head: readQwenEagle3},
	{types: names{"eagle3"}, head: readSpeculatorsEagle3},

	{classes: names{"DFlashDraftModel"}, types: names{"dflash"}, block: readDFlash},
	{classes: names{"DFlash2DraftModel"}, types: names{"dflash2"}, block: readDFlash2},
	// DeepSpec's DFlash calls itself Qwen3DSparkModel too. K3DSparkModel has latent attention, and is listed so that
	// its error says so.
	{classes: names{"Qwen3DSparkModel", "DSparkDraftModel", "K3DSparkModel"}, types: names{"dspark"}, block: readDSpark},
}

// named returns the zero value for a name that is not in the table.
func named(name string) architecture {
	for _, a := range architectures {
		if slices.Contains(a.classes, name) || slices.Contains(a.types, name) {
			return a
		}
	}
	return architecture{}
}

// namedDraft finds a draft's architecture. It prefers speculators_model_type, since speculators shares class names
// with other trainers.
func namedDraft(id checkpoint.Identity) architecture { return named(cmp.Or(id.Speculator, id.Class())) }

// IsBlock reports whether the checkpoint in dir is a block draft.
func IsBlock(dir string) (bool, error) {
	_, id, err := checkpoint.ReadConfig(dir)
	return namedDraft(id).block != nil, err
}

// IsHead reports whether the checkpoint in dir is an EAGLE head or a block draft, as opposed to a whole model.
func IsHead(dir string) (bool, error) {
	_, id, err := checkpoint.ReadConfig(dir)
	return id.IsEagle() || namedDraft(id).block != nil, err
}

// ReadTarget reads the config of a whole model.
func ReadTarget(dir string) (Target, error) {
	return read(dir, func(file pyjson.Object, id checkpoint.Identity) (Target, error) {
		name := cmp.Or(id.Class(), id.ModelType)
		switch {
		case namedDraft(id).block != nil:
			return nil, fault.Unsupported("%s as a model, since it can only be the draft of the model that it was trained for", cmp.Or(name, id.Speculator))
		case id.IsEagle():
			return nil, fault.Errorf(errors.ErrUnsupported, "this %s is an EAGLE head, which can only be a draft; give it as the draft of the model that it was trained for",
				cmp.Or(name, "checkpoint"))
		case named(name).target == nil: // an unknown class may have code of its own, whatever its type
			return nil, fault.Unsupported("architecture %q; the known ones are %s", name, targetClasses())
		case named(id.ModelType).target != nil: // which decides between known classes, as in transformers
			name = id.ModelType
		}
		target, err := named(name).target(file)
		return target, cmp.Or(err, checkWeightsName(file))
	})
}

// ReadHead reads the config of a head.
func ReadHead(dir string, opts HeadOptions) (*Eagle3, error) {
	return read(dir, func(file pyjson.Object, id checkpoint.Identity) (*Eagle3, error) {
		switch a := namedDraft(id); {
		case a.head != nil && (a.target == nil || id.IsEagle()):
			return a.head(file, opts)
		case a.block != nil:
			return nil, fault.Unsupported("a block draft as an EAGLE head; open it with OpenBlock")
		case id.Speculator != "":
			return nil, fault.Unsupported("speculators_model_type %q; the known ones are eagle3, dflash, dflash2 and dspark", id.Speculator)
		}
		return nil, fault.Errorf(errors.ErrUnsupported, "architecture %q is not a known EAGLE-3 head", id.Class())
	})
}

// ReadBlock reads the config of a block draft.
func ReadBlock(dir string, opts HeadOptions) (*Block, error) {
	mask := filepath.Join(dir, "mask_embedding.pt") // which vLLM uses in place of the mask token's embedding
	if _, err := os.Stat(mask); err == nil {
		return nil, fault.Unsupported("the separate embedding of the mask in %s; remove that file to draft with the mask token's own, which may be accepted less", mask)
	}
	return read(dir, func(file pyjson.Object, id checkpoint.Identity) (*Block, error) {
		if a := namedDraft(id); a.block != nil {
			return a.block(file, opts)
		}
		return nil, fault.Unsupported("%q as a block draft, only DFlash, DSpark and DFlash 2", cmp.Or(id.Speculator, id.Class()))
	})
}

// read names config.json in the errors of parse.
func read[T any](dir string, parse func(pyjson.Object, checkpoint.Identity) (T, error)) (config T, err error) {
	file, id, err := checkpoint.ReadConfig(dir)
	if err != nil {
		return config, err
	}
	if config, err = parse(file, id); err != nil {
		err = fault.In(err, "%s", filepath.Join(dir, checkpoint.ConfigFile))
	}
	return config, err
}

func targetClasses() string {
	var known []string
	for _, a := range architectures {
		if a.target != nil {
			known = append(known, a.classes[0])
		}
	}
	return strings.Join(known, ", ")
}

func checkWeightsName(file pyjson.Object) error {
	c := struct {
		Weights string `json:"transformers_weights"`
	}{"model.safetensors"}
	if err := file.Decode(&c); err != nil || strings.TrimSuffix(c.Weights, ".index.json") == "model.safetensors" {
		return err
	}
	return fault.Unsupported("transformers_weights %q; name the weights model.safetensors, and remove the key", c.Weights)
}
