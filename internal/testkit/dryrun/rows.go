package dryrun

import (
	"path/filepath"
	"testing"

	"github.com/eaglet/eaglet/quant"
)

// A row is a published model with its draft.
type row struct {
	name    string
	storage storage
	cache   quant.Format
	// draftNamesOutputs is set if the draft's layer ids are each one less than its taps.
	draftNamesOutputs bool
	fixture           string // a tiny one from the same maker
	published         publishedFiles
	// These count tensors at full size.
	tensors, expertTensors int
}

// The totals of Quark and ModelOpt follow from Moonshot's and the formats: Quark has two
// tensors for each expert's matrix, and adds eight scales to a layer; ModelOpt has four.
var rows = []row{
	{
		name: "Kimi-K2.7-Code", fixture: "kimi-int4",
		storage: storage{attention: asBF16, mlp: asBF16, experts: asCompressedInt4},
		cache:   quant.F16, draftNamesOutputs: true,
		published: publishedFiles{config: "configs/moonshotai--Kimi-K2.5.json"},
		tensors:   208_550, expertTensors: 207_360,
	},
	{
		name: "Kimi-K2.7-Code-MXFP4", fixture: "kimi-mxfp4",
		storage: storage{attention: asQuarkFP8, mlp: asQuarkMXFP4, experts: asQuarkMXFP4},
		cache:   quant.F16, draftNamesOutputs: true,
		published: publishedFiles{
			config:  "configs/nvidia--Kimi-K2.7-Code-NVFP4.json",
			overlay: "quant-configs/quark-mxfp4-ptpc.generated.json",
		},
		tensors: 139_918, expertTensors: 138_240,
	},
	{
		name: "Kimi-K2.6-NVFP4", fixture: "kimi-nvfp4",
		storage: storage{attention: asBF16, mlp: asBF16, experts: asModelOptNVFP4},
		cache:   quant.FP8,
		published: publishedFiles{
			config:   "configs/nvidia--Kimi-K2.6-NVFP4.json",
			modelOpt: "quant-configs/nvidia--Kimi-K2.6-NVFP4.hf_quant_config.json",
		},
		tensors: 277_670, expertTensors: 276_480,
	},
}

// write returns the folders of the model and the draft, which are removed when the test ends.
func (r row) write(t testing.TB, s sizes, c configs) (model, draft string) {
	model = t.TempDir()
	writeShards(t, model, "model-%05d-of-%06d.safetensors", layout{s, r.storage, targetCircuit(s)}.targetShards())
	for name, config := range c.model {
		writeJSON(t, filepath.Join(model, name), config)
	}
	return model, s.writeHead(t, c.draft, r.draftNamesOutputs)
}

func (s sizes) writeHead(t testing.TB, config object, namesOutputs bool) (draft string) {
	draft = t.TempDir()
	var layerIDs []int
	for _, id := range s.taps {
		if namesOutputs {
			id--
		}
		layerIDs = append(layerIDs, id)
	}
	overlay(t, config["eagle_config"], object{"eagle_aux_hidden_state_layer_ids": layerIDs})
	writeJSON(t, filepath.Join(draft, configFile), config)
	writeSparse(t, filepath.Join(draft, "model.safetensors"), layout{s, storage{attention: asBF16, mlp: asBF16}, draftCircuit(s)}.draft())
	return draft
}
