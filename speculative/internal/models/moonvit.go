package models

import (
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// MoonViT is the vision tower of Kimi K2.5, K2.6 and K2.7-Code. It is a transformer over an image's patches. Its
// projector joins each square of patches into one input token for the language model.

// Loads reports whether a tensor of the checkpoint is the tower's or the projector's.
func (v *Vision) Loads(tensor string) bool { return isVision(tensor) }

func isVision(tensor string) bool {
	tensor = strings.TrimPrefix(tensor, "model.")
	return strings.HasPrefix(tensor, "vision_tower.") || strings.HasPrefix(tensor, "mm_projector.")
}

// A Tower is a [Vision] on a backend.
type Tower struct {
	config             *Vision
	encoder            nn.Module
	backend            backend.Backend
	patches            nn.Projection
	positions          []float32
	blocks             []moonViTBlock
	finalNorm, preNorm nn.LayerNorm
	projector          nn.Perceptron
}

type moonViTBlock struct {
	attentionNorm, mlpNorm nn.LayerNorm
	attention              *nn.PatchAttention
	mlp                    nn.Perceptron
}

const moonViTEpsilon = 1e-5

// Load starts to load the tower, with its weights as they are stored. [Tower.LoadBlock] does the rest.
func (v *Vision) Load(m nn.Module) *Tower {
	model := m.Model()
	if !model.Restrict(v.Loads) {
		model.Fail(fault.Errorf(speculative.ErrInvalid, "the checkpoint has no tensors of a vision tower, though its config.json has a vision_config"))
	}
	m = m.AsLayer(0).AsStored()
	encoder, patches, preNorm := m.Sub("vision_tower.encoder"), "vision_tower.patch_embed.proj", "mm_projector.pre_norm"
	if m.Has("model." + preNorm) { // as transformers saves them
		patches, preNorm = "vision_tower.encoder.patch_embed.proj", "model."+preNorm
	}
	hidden := int(v.HiddenSize)
	joined := v.patchesInToken() * hidden
	t := &Tower{
		config: v, encoder: encoder, backend: model.Backend,
		patches:   m.PatchProjection(patches, hidden, channels, int(v.PatchSize)),
		positions: m.HostFloats("vision_tower.patch_embed.pos_emb.weight", int(v.TableRows), int(v.TableCols), hidden),
	}
	t.finalNorm = encoder.LayerNorm("final_layernorm", hidden, moonViTEpsilon)
	t.preNorm = m.LayerNorm(preNorm, hidden, v.ProjectorEpsilon)
	t.projector = m.Sub("mm_projector").Perceptron(nn.GELU{Up: "proj.0", Down: "proj.2", Inputs: joined, Width: joined, Outputs: int(v.textHidden)})
	return t
}

// LoadBlock loads the tower's next block, and reports whether to call it again. Other work can run between the
// calls.
func (t *Tower) LoadBlock() (more bool) {
	v, m := t.config, t.encoder.Sub("blocks."+strconv.Itoa(len(t.blocks)))
	hidden := int(v.HiddenSize)
	t.blocks = append(t.blocks, moonViTBlock{
		attentionNorm: m.LayerNorm("norm0", hidden, moonViTEpsilon),
		attention:     m.PatchAttention("wqkv", "wo", hidden, int(v.Heads)),
		mlpNorm:       m.LayerNorm("norm1", hidden, moonViTEpsilon),
		mlp:           m.Perceptron(nn.GELU{Up: "mlp.fc0", Down: "mlp.fc1", Inputs: hidden, Width: int(v.IntermediateSize), Outputs: hidden, Tanh: true}),
	})
	return len(t.blocks) < int(v.Layers) && !m.Model().Failed()
}

// An Encoding is one image on its way through a [Tower]. Like [Tower.Begin], its methods need the backend's lock.
type Encoding struct {
	*Tower
	grid  patchGrid
	cache *nn.PatchCache
	// states and turns have a row for each patch.
	states, turns, features backend.Tensor
	// stages are those that remain, and tokens is how many tokens the first of them has finished.
	stages []stage
	tokens int
}

// A stage is work that each patch does by itself, once all of them have been through the stage before.
type stage struct {
	run   func(first, end int)
	flops int // for each patch
}

// Begin takes a result of [Vision.Fit], which must not change until the encoding is done.
func (t *Tower) Begin(fitted *picture.RGB) *Encoding {
	v, b := t.config, t.backend
	e := &Encoding{Tower: t, grid: v.grid(fitted)}
	patches, hidden := e.grid.rows*e.grid.cols, int(v.HiddenSize)
	e.states, e.turns = b.Alloc(patches, hidden), b.Alloc(patches, hidden/int(v.Heads))
	e.features, e.cache = b.Alloc(patches/v.patchesInToken(), int(v.textHidden)), t.blocks[0].attention.NewCache(patches)

	const hostFlops = 4096 // could be done in the time that the host takes for one value of a position
	e.stages = []stage{{e.embed, hidden * (2*v.patchValues() + hostFlops)}}
	for _, block := range t.blocks {
		e.stages = append(e.stages,
			stage{func(first, end int) { e.remember(block, first, end) }, 4 * hidden * hidden},
			stage{func(first, end int) { e.advance(block, first, end) }, 4 * hidden * (hidden + patches + int(v.IntermediateSize))})
	}
	e.stages = append(e.stages, stage{e.project, 2 * hidden * (v.patchesInToken()*hidden + int(v.textHidden))})
	return e
}

func (e *Encoding) embed(first, end int) {
	b, states := e.backend, e.states.Slice(first, end)
	pixels := b.Alloc(end-first, e.config.patchValues())
	defer b.Free(pixels)
	b.Write(pixels, e.grid.pixels(first, end))
	b.Write(states, e.grid.positions(e.positions, first, end))
	b.Write(e.turns.Slice(first, end), e.grid.turns(first, end))
	e.patches.Add(states, pixels)
}

func (e *Encoding) remember(block moonViTBlock, first, end int) {
	normed := e.backend.Alloc(end-first, e.states.Cols)
	defer e.backend.Free(normed)
	block.attentionNorm.Apply(normed, e.states.Slice(first, end))
	block.attention.Remember(e.cache, first, normed, e.turns.Slice(first, end))
}

// advance repeats the first norm, which costs less than keeping every patch's query.
func (e *Encoding) advance(block moonViTBlock, first, end int) {
	states, normed := e.states.Slice(first, end), e.backend.Alloc(end-first, e.states.Cols)
	defer e.backend.Free(normed)
	block.attentionNorm.Apply(normed, states)
	block.attention.Add(e.cache, states, normed, e.turns.Slice(first, end))
	block.mlpNorm.Apply(normed, states)
	block.mlp.Add(states, normed)
}

func (e *Encoding) project(first, end int) {
	states, inToken := e.states.Slice(first, end), e.config.patchesInToken()
	e.finalNorm.Apply(states, states)
	e.preNorm.Apply(states, states)
	e.projector.Apply(e.features.Slice(first/inToken, end/inToken), states.Reshape(inToken*states.Cols))
}

// Step queues about the given number of floating-point operations, but at least one token's share of a stage. The
// caller waits for them, and may then run anything else on the backend. The size of the steps does not change the
// features.
func (e *Encoding) Step(flops float64) (done bool) {
	// These count tokens. longestRun bounds the scratch memory, and the patches of tile tokens fill one tile of
	// attention.
	const longestRun, tile = 512, 8
	inToken := e.config.patchesInToken()
	for begun := false; len(e.stages) > 0; begun = true {
		s, left := e.stages[0], e.features.Rows-e.tokens
		count, tokenFlops := 1, float64(s.flops)*float64(inToken)
		if flops > tokenFlops {
			count = int(min(flops/tokenFlops, longestRun))
		}
		// Each run reads its stage's weights anew, so a step does not end in a very short one.
		if count >= tile {
			count -= count % tile
		} else if begun {
			return false
		}
		count = min(count, left)
		s.run(e.tokens*inToken, (e.tokens+count)*inToken)
		if flops, e.tokens = flops-float64(count)*tokenFlops, e.tokens+count; count == left {
			e.stages, e.tokens = e.stages[1:], 0
		}
	}
	e.freeScratch()
	return true
}

// Features has a row for each token, once [Encoding.Step] is done. It is valid until Close.
func (e *Encoding) Features() backend.Tensor { return e.features }

func (e *Encoding) freeScratch() {
	e.cache.Release()
	e.backend.Free(e.states, e.turns)
	e.states, e.turns, e.stages, e.grid = backend.Tensor{}, backend.Tensor{}, nil, patchGrid{}
}

// Close may come between any two steps. Further calls do nothing.
func (e *Encoding) Close() {
	e.freeScratch()
	e.backend.Free(e.features)
	e.features = backend.Tensor{}
}
