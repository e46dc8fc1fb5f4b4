package main

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/mla"
)

// A workload has every size that -shrink changes.
type workload struct {
	// checks chooses among those of conformance.
	checks string
	// checked is the model that is compared with the CPU, on a prompt and an output of so many tokens.
	checked                      madeup.Sizes
	checkedPrompt, checkedOutput int
	// mostRanks can share that model.
	mostRanks int

	timed, linear             madeup.Sizes
	families                  []family
	longContext, promptTokens int
	// Kimi-Linear's states take a prompt in chunks of chunkTokens.
	chunkTokens int
	// Whole rounds are those of one among roundRanks, after a prompt of each of roundContexts.
	roundRanks    int
	roundContexts [2]int
	// stockBytes holds the largest matrix of a layer.
	stockBytes int
	// Copies of a weight take turns until they fill rotationBytes, so that none stays in the card's cache.
	rotationBytes int
	// A sample has at least so many calls for its one Sync.
	calls, samples int
}

var realWorkload = workload{
	checked: madeup.Sizes{
		Config: mla.Config{Heads: 8, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128},
		Layers: 3, Vocabulary: 2000, Hidden: 512, QueryRank: 256, DenseWidth: 1024, ExpertWidth: 256, Experts: 24, Chosen: 4,
	},
	checkedPrompt: 250, checkedOutput: 40, mostRanks: 8,
	timed: madeup.K2, linear: madeup.Linear, families: realFamilies,
	longContext: 32 << 10, promptTokens: 4096, chunkTokens: 256,
	roundRanks: 8, roundContexts: [2]int{4 << 10, 64 << 10},
	stockBytes: 256 << 20, rotationBytes: 2e9, calls: 256, samples: 11,
}

var shrunkenSizes = madeup.Sizes{
	Config: mla.Config{Heads: 8, LatentRank: 32, PlainDim: 8, RotaryDim: 8, ValueDim: 8, Epsilon: madeup.K2.Epsilon, Rope: madeup.K2.Rope},
	Layers: 2, Vocabulary: 200, Hidden: 64, QueryRank: 32, DenseWidth: 128, ExpertWidth: 64, Experts: 6, Chosen: 2,
}

var shrunkenLinear = madeup.Sizes{
	Config: mla.Config{Heads: 2, LatentRank: 32, PlainDim: 8, RotaryDim: 8, ValueDim: 8},
	Layers: 3, Vocabulary: 200, Hidden: 64, DenseWidth: 128, ExpertWidth: 64, Experts: 6, Chosen: 2,
	States: backend.StateLayout{Layers: 2, Heads: 4, KeyDim: 8, ValueDim: 8, Taps: 4},
}

var shrunkenWorkload = workload{
	checks:  "^(Copy|MatMul/NaN/bf16|Pick/7 columns)$",
	checked: shrunkenSizes, checkedPrompt: 40, checkedOutput: 10, mostRanks: 2,
	timed: shrunkenSizes.WithLayers(leastLayers), linear: shrunkenLinear, families: shrunkenFamilies(),
	longContext: 160, promptTokens: 32, chunkTokens: 20,
	roundRanks: 2, roundContexts: [2]int{8, 40},
	stockBytes: 64 << 10, rotationBytes: 8 << 10, calls: 4, samples: 1,
}
