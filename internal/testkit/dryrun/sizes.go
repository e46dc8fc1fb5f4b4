package dryrun

import "github.com/eaglet/eaglet/safetensors"

const megabyte = 1_000_000

// sizes describes a model and its draft. Tags are the keys of config.json.
type sizes struct {
	layerSizes
	Layers      int `json:"num_hidden_layers"`
	DenseWidth  int `json:"intermediate_size"`
	ExpertWidth int `json:"moe_intermediate_size"`
	Experts     int `json:"n_routed_experts"`
	Chosen      int `json:"num_experts_per_tok"`

	family
	vision     visionSizes
	draftWidth int
	taps       []int // as inputs of layers
	block      blockSizes
}

// layerSizes are those that a model and its draft share.
type layerSizes struct {
	Vocabulary int `json:"vocab_size"`
	Hidden     int `json:"hidden_size"`
	Positions  int `json:"max_position_embeddings"`
	Heads      int `json:"num_attention_heads"`
	QueryRank  int `json:"q_lora_rank"`
	LatentRank int `json:"kv_lora_rank"`
	PlainDim   int `json:"qk_nope_head_dim"`
	RotaryDim  int `json:"qk_rope_head_dim"`
	ValueDim   int `json:"v_head_dim"`
}

type visionSizes struct {
	Layers int `json:"vt_num_hidden_layers"`
	Hidden int `json:"vt_hidden_size"`
	Heads  int `json:"vt_num_attention_heads"`
	Width  int `json:"vt_intermediate_size"`
	Patch  int `json:"patch_size"`
	Grid   int `json:"init_pos_emb_width"`
}

// A family has what differs between Kimi K2 and Kimi-Linear outside attention.
type family struct {
	// root begins every name, and mixtureName a layer's router and experts.
	root, mixtureName string
	expertNames       mlpNames
	biasType          safetensors.DType
	routedScaling     float64
}

type mlpNames struct{ gate, up, down string }

var usualNames = mlpNames{"gate_proj", "up_proj", "down_proj"}

var kimiK2 = family{root: "language_model.", mixtureName: "mlp.", expertNames: usualNames, biasType: safetensors.F32, routedScaling: 2.827}

const (
	normEpsilon   = 1e-5
	latentEpsilon = 1e-6
)

var fullSize = sizes{
	layerSizes: layerSizes{
		Vocabulary: 163840, Hidden: 7168, Positions: 262144,
		Heads: 64, QueryRank: 1536, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128,
	},
	Layers: 61, DenseWidth: 18432, ExpertWidth: 2048, Experts: 384, Chosen: 8, family: kimiK2,
	vision:     visionSizes{Layers: 27, Hidden: 1152, Heads: 16, Width: 4304, Patch: 14, Grid: 64},
	draftWidth: 18432, taps: []int{2, 30, 58},
	block: blockSizes{layers: 6, keyHeads: 8, headDim: 128, taps: []int{2, 13, 25, 36, 48, 59}},
}

// tinySize is that of the fixtures, which the makers' own tools wrote.
var tinySize = sizes{
	layerSizes: layerSizes{
		Vocabulary: 320, Hidden: 64, Positions: 512,
		Heads: 4, QueryRank: 32, LatentRank: 32, PlainDim: 16, RotaryDim: 8, ValueDim: 8,
	},
	Layers: 5, DenseWidth: 64, ExpertWidth: 32, Experts: 6, Chosen: 3, family: kimiK2,
	vision:     visionSizes{Layers: 1, Hidden: 8, Heads: 2, Width: 12, Patch: 2, Grid: 2},
	draftWidth: 32, taps: []int{2, 3, 4},
	block: blockSizes{layers: 2, keyHeads: 2, headDim: 8, taps: []int{1, 4}},
}
