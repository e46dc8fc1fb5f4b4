package models

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// Vision is the config of a model's vision tower, and of the preprocessing of its images.
type Vision struct {
	moonViTConfig
	processor  processorConfig
	textHidden count
	// AssumesProcessor is set if the folder does not say how images are prepared, so that the published values apply.
	AssumesProcessor bool
}

// moonViTConfig is vision_config, with the placeholder from the top of config.json.
type moonViTConfig struct {
	Placeholder      count         `json:"media_placeholder_token_id"`
	HiddenSize       count         `json:"vt_hidden_size"`
	IntermediateSize count         `json:"vt_intermediate_size"`
	Layers           count         `json:"vt_num_hidden_layers"`
	Heads            count         `json:"vt_num_attention_heads"`
	TableRows        count         `json:"init_pos_emb_height"`
	TableCols        count         `json:"init_pos_emb_width"`
	PatchSize        count         `json:"patch_size"`
	Merge            pyjson.Counts `json:"merge_kernel_size"`
	ProjectorEpsilon float32       `json:"projector_ln_eps"`
	Rope             struct {
		Type  string  `json:"rope_type"`
		Theta float64 `json:"rope_theta"`
	} `json:"rope_parameters"`
}

// ReadVision returns nil if the model in dir has no vision tower that eaglet supports.
func ReadVision(dir string) (*Vision, error) {
	v, err := read(dir, func(file pyjson.Object, id checkpoint.Identity) (*Vision, error) {
		a := named(id.ModelType)
		if a.target == nil {
			a = named(id.Class())
		}
		if a.vision == nil || !file.Has("vision_config") {
			return nil, nil
		}
		return a.vision(file)
	})
	if v == nil || err != nil {
		return nil, err
	}
	if err := v.readProcessor(dir); err != nil {
		return nil, err
	}
	return v, nil
}

// respelled returns those keys that have transformers' names, renamed to Moonshot's.
func respelled(keys pyjson.Object, published map[string]string) pyjson.Object {
	renamed := pyjson.Object{}
	for key, name := range published {
		if keys.Has(key) {
			renamed[name] = keys[key]
		}
	}
	return renamed
}

func readMoonViT(file pyjson.Object) (*Vision, error) {
	var top struct {
		Vision pyjson.Object `json:"vision_config"`
		Text   struct {
			HiddenSize count `json:"hidden_size"`
		} `json:"text_config"`
	}
	if err := file.Decode(&top); err != nil {
		return nil, err
	}
	// Moonshot's keys come first, since transformers saves its defaults beside them.
	keys := top.Vision.WithoutNulls().Over(file.Only("media_placeholder_token_id").WithoutNulls()).Over(respelled(top.Vision, map[string]string{
		"hidden_size": "vt_hidden_size", "intermediate_size": "vt_intermediate_size", "num_hidden_layers": "vt_num_hidden_layers",
		"num_attention_heads": "vt_num_attention_heads", "pos_emb_height": "init_pos_emb_height", "pos_emb_width": "init_pos_emb_width",
	})).Over(respelled(file, map[string]string{"image_token_id": "media_placeholder_token_id", "projection_layer_norm_eps": "projector_ln_eps"}))

	c := moonViTConfig{
		Placeholder: 163605, HiddenSize: 1152, IntermediateSize: 4304, Layers: 27, Heads: 16, TableRows: 64, TableCols: 64,
		PatchSize: 14, Merge: pyjson.Counts{2, 2}, ProjectorEpsilon: 1e-5,
	}
	c.Rope.Type, c.Rope.Theta = "axial", 10000
	err := cmp.Or(keys.Decode(&c), c.check())
	if err == nil {
		hidden := float64(c.HiddenSize)
		err = refuseOthers(keys, map[string]any{
			"mm_projector_type": "patchmerger", "merge_type": "sd2_tpool", "pos_emb_type": "divided_fixed", "pos_emb_interpolation_mode": "bicubic",
			"projector_hidden_act": "gelu", "hidden_act": "gelu_pytorch_tanh", "activation_func": "gelu_pytorch_tanh",
			"norm_type": "layernorm", "mlp_type": "mlp2", "attn_bias": true, "linear_bias": true, "patch_embed_proj_bias": true,
			"mm_hidden_size": hidden, "qkv_hidden_size": hidden, "head_dim": hidden / float64(c.Heads), "text_hidden_size": float64(top.Text.HiddenSize),
		})
	}
	if err != nil {
		return nil, fault.In(err, "vision_config")
	}
	return &Vision{moonViTConfig: c, textHidden: top.Text.HiddenSize}, nil
}

func (c *moonViTConfig) check() error {
	const longestToken = 1024 // in pixels, to which every image is padded
	err := cmp.Or(positive("vt_hidden_size", c.HiddenSize), positive("vt_intermediate_size", c.IntermediateSize),
		positive("vt_num_hidden_layers", c.Layers), positive("vt_num_attention_heads", c.Heads), positive("patch_size", c.PatchSize),
		positive("init_pos_emb_height", c.TableRows), positive("init_pos_emb_width", c.TableCols))
	switch {
	case err != nil:
		return err
	case c.HiddenSize%c.Heads != 0 || c.HiddenSize/c.Heads%4 != 0:
		return fmt.Errorf("vt_hidden_size %d does not make %d heads (vt_num_attention_heads) whose size is a multiple of 4", c.HiddenSize, c.Heads)
	case len(c.Merge) != 2 || c.Merge[0] != c.Merge[1] || c.Merge[0] < 2:
		return fault.Unsupported("merge_kernel_size %v, only squares of 2 or more", c.Merge)
	case int(c.PatchSize) > longestToken/c.Merge[0]:
		return fault.Unsupported("a patch_size and merge_kernel_size that give a token over %d pixels a side", longestToken)
	case c.Rope.Type != "axial":
		return fault.Unsupported("rope_type %q", c.Rope.Type)
	case !(c.Rope.Theta > 0):
		return fmt.Errorf("rope_theta is %v; it must be positive", c.Rope.Theta)
	case !(c.ProjectorEpsilon >= 0):
		return fmt.Errorf("projector_ln_eps is %v; it must not be negative", c.ProjectorEpsilon)
	}
	return nil
}

// refuseOthers returns an error that names a key whose value is not the one that eaglet implements.
func refuseOthers(keys pyjson.Object, only map[string]any) error {
	var refused []string
	for key, wanted := range only {
		var value any
		if keys.Has(key) && (pyjson.Unmarshal(keys[key], &value) != nil || value != wanted) {
			refused = append(refused, key+" "+strings.Join(strings.Fields(string(keys[key])), " "))
		}
	}
	if len(refused) > 0 {
		return fault.Unsupported("%s", slices.Min(refused))
	}
	return nil
}

// processorConfig is media_proc_cfg.
type processorConfig struct {
	MostPatches count     `json:"in_patch_limit"`
	MostOnASide count     `json:"patch_limit_on_one_side"`
	Mean        []float64 `json:"image_mean"`
	Deviation   []float64 `json:"image_std"`
}

const channels = 3

// readProcessor keeps the published values if the folder has no such file.
func (v *Vision) readProcessor(dir string) error {
	half := []float64{0.5, 0.5, 0.5}
	v.processor = processorConfig{16384, 512, half, slices.Clone(half)}
	var file pyjson.Object
	name := "preprocessor_config.json"
	_, err := checkpoint.ReadJSON(dir, name, &file)
	if errors.Is(err, fs.ErrNotExist) {
		name = "processor_config.json" // where transformers saves it beside a tokenizer
		_, err = checkpoint.ReadJSON(dir, name, &file)
	}
	if v.AssumesProcessor = errors.Is(err, fs.ErrNotExist); v.AssumesProcessor {
		return nil
	} else if err != nil {
		return err
	}
	if err := v.parseProcessor(file); err != nil {
		return fault.In(err, "%s", filepath.Join(dir, name))
	}
	return nil
}

func (v *Vision) parseProcessor(keys pyjson.Object) error {
	for _, holder := range []string{"image_processor", "media_proc_cfg", "size"} {
		var inner pyjson.Object
		if keys.Has(holder) {
			if err := pyjson.Unmarshal(keys[holder], &inner); err != nil {
				return fault.In(err, "%s", holder)
			}
		}
		keys = inner.Over(keys)
	}
	keys = keys.WithoutNulls().Over(respelled(keys, map[string]string{"max_patches": "in_patch_limit", "max_height": "patch_limit_on_one_side"}))
	const bicubic = 3.0
	c, merge := &v.processor, float64(v.Merge[0])
	err := cmp.Or(keys.Decode(c), positive("in_patch_limit", c.MostPatches), positive("patch_limit_on_one_side", c.MostOnASide),
		refuseOthers(keys, map[string]any{
			"patch_size": float64(v.PatchSize), "merge_kernel_size": merge, "merge_size": merge, "max_width": float64(c.MostOnASide),
			"fixed_output_tokens": nil, "resample": bicubic, "rescale_factor": 1.0 / math.MaxUint8,
			"do_resize": true, "do_rescale": true, "do_normalize": true,
		}))
	if err == nil && (len(c.Mean) != channels || len(c.Deviation) != channels || !(slices.Min(c.Deviation) > 0)) {
		return errors.New("image_mean and image_std must have three values each, and the latter positive ones")
	}
	return err
}
