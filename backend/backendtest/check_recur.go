package backendtest

import (
	"fmt"

	"github.com/eaglet/eaglet/backend"
)

// zeros is the slot from which a text starts.
const zeros = backend.NoSlot

var (
	narrowStates = backend.StateLayout{Layers: 2, Heads: 2, KeyDim: 5, ValueDim: 3, Taps: 4}
	// These sizes leave remainders after whole vectors and warps.
	wideValues = backend.StateLayout{Layers: 1, Heads: 2, KeyDim: 11, ValueDim: 37, Taps: 2}
	wideKeys   = backend.StateLayout{Layers: 1, Heads: 3, KeyDim: 35, ValueDim: 9, Taps: 1}
)

func recurParts() []part {
	parts := []part{
		{"Recur/128 by 128", checkRealHeads}, {"Recur/prompt", checkRecurPrompt},
		{"Recur/layers", checkStateLayers}, {"Recur/many slots", checkManySlots},
	}
	add := func(name string, check func(*probe, backend.StateLayout), layouts ...backend.StateLayout) {
		for _, l := range layouts {
			parts = append(parts, part{fmt.Sprintf("Recur/%s/%d by %d", name, l.KeyDim, l.ValueDim), func(p *probe) { check(p, l) }})
		}
	}
	add("extremes", checkRecurExtremes, narrowStates, wideValues, wideKeys,
		backend.StateLayout{Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Taps: 8},
		backend.StateLayout{Layers: 1, Heads: 1, KeyDim: 67, ValueDim: 97, Taps: 3})
	add("chunks", checkRecurChunks, narrowStates, wideValues, wideKeys)
	add("tree", checkRecurTree, narrowStates, wideValues, wideKeys)
	add("saves", checkSaves, narrowStates, wideValues)
	add("NaN", checkRecurNaN, wideValues)
	return parts
}

// variantParts has each field of a [backend.DeltaVariant] alone, and all of them together.
func variantParts() (parts []part) {
	add := func(name string, v backend.DeltaVariant, check func(*probe)) {
		parts = append(parts, part{name, func(p *probe) {
			p.variant = v
			check(p)
		}})
	}
	layout := backend.StateLayout{Layers: 1, Heads: 6, KeyDim: 19, ValueDim: 5, Taps: 3}
	extremes := func(p *probe) { checkRecurExtremes(p, layout) }
	gated := backend.DeltaVariant{HeadsPerKey: 2, HeadDecay: true, SiLUGate: true}
	all := backend.DeltaVariant{HeadsPerKey: 3, HeadDecay: true, LogDecayFloor: -3, SiLUGate: true}
	add("Recur/variant/shared keys", backend.DeltaVariant{HeadsPerKey: 2}, extremes)
	add("Recur/variant/a decay for each head", backend.DeltaVariant{HeadDecay: true}, extremes)
	add("Recur/variant/bounded decay", backend.DeltaVariant{LogDecayFloor: -5}, extremes)
	add("Recur/variant/SiLU gate", backend.DeltaVariant{SiLUGate: true}, extremes)
	add("Recur/variant/tree", all, func(p *probe) { checkRecurTree(p, layout) })
	add("Recur/variant/128 by 128", gated, checkRealHeads)
	add("Recur/variant/NaN", gated, func(p *probe) { checkRecurNaN(p, wideValues) })
	add("Recur/variant/NaN in bounded decay", backend.DeltaVariant{LogDecayFloor: -5}, func(p *probe) { checkRecurNaN(p, wideKeys) })
	add("misuse/Recur/variant", gated, checkRecurMisuse)
	return parts
}

func (p *probe) newChain(layout backend.StateLayout, tokens int) *stateTree {
	return p.newStateTree(layout, chainParents(tokens)...)
}

func checkRecurExtremes(p *probe, layout backend.StateLayout) {
	const tokens = 10
	l := p.newChain(layout, tokens)
	for _, layer := range l.layers {
		in := layer.inputs
		// The first token is small enough for the epsilons to count.
		scaleRow(in[queryInput].row(0), 1e-3)
		scaleRow(in[keyInput].row(0), 1e-3)
		// Tokens of no strength show their decay, which a correction would drown.
		for token, spread := range map[int]float32{2: 1, 4: 5, 6: 50} {
			fill(in[strengthInput].row(token), -100)
			for i := range in[decayInput].row(token) {
				in[decayInput].row(token)[i] = (in[decayInput].row(token)[i] + 4) * spread
			}
		}
		fill(in[decayInput].row(3), -100)
		scaleRow(in[gateInput].row(5), 50)
		fill(in[strengthInput].row(7), 100)
		fill(in[decayInput].row(8), 100)
		for _, convolved := range in[:decayInput] {
			scaleRow(convolved.row(9), 50)
		}
	}
	l.establish().pass(restore(zeros).advance(interval(0, tokens)...).save(0))
}

func checkRealHeads(p *probe) {
	l := p.newChain(backend.StateLayout{Layers: 1, Heads: 2, KeyDim: 128, ValueDim: 128, Taps: 4}, 3).establish()
	l.pass(restore(zeros).advance(0).save(0).record(1, 0))
	l.pass(restore(0).replay(0).advance(2).save(0))
}

// checkRecurPrompt has more moves than a GPU would stage at once.
func checkRecurPrompt(p *probe) {
	l := p.newChain(backend.StateLayout{Layers: 1, Heads: 1, KeyDim: 3, ValueDim: 2, Taps: 4}, batchRows).establish()
	recorded := restore(zeros)
	for token := range batchRows - 1 {
		recorded = recorded.record(token, token)
	}
	l.pass(restore(zeros).advance(interval(0, batchRows)...).save(0), recorded)
	l.pass(restore(zeros).replay(interval(0, batchRows-1)...).advance(batchRows - 1).save(1))
}

// checkRecurChunks cuts one chain in several ways, which share their passes.
func checkRecurChunks(p *probe, layout backend.StateLayout) {
	l := p.newChain(layout, 8).establish()
	l.pass(restore(zeros).advance(0).save(0), restore(zeros).advance(0, 1, 2, 3, 4).save(1), restore(zeros).advance(0, 1).save(2))
	l.pass(restore(2).advance(2, 3, 4).save(2), restore(0).advance(1).save(0))
	l.pass(restore(1).advance(5).save(1), restore(0).advance(2, 3).save(0), restore(2).advance(5, 6, 7).save(2))
	l.pass()
	l.pass(restore(0).advance(4, 5, 6, 7).save(0))
}

// checkRecurTree runs rounds of speculation, each of which first replays what the last one kept.
func checkRecurTree(p *probe, layout backend.StateLayout) {
	// The text is 0, 1, 3, 5, 6, 8, 9. The other tokens are rejected.
	l := p.newStateTree(layout, noToken, 0, 1, 1, 2, 3, 5, 5, 6, 8).establish()
	l.pass(restore(zeros).advance(0).save(0))
	l.pass(restore(0).record(1, 0).record(2, 1).record(4, 2).restore(0).replay(0).record(3, 3))
	// A draft extends a tentative token.
	l.pass(restore(0).replay(0, 3).record(5, 4), restore(0).replay(0, 1).advance(4))
	// Records are written again as soon as they have been replayed.
	l.pass(restore(0).replay(0, 3, 4).save(0).record(6, 4).restore(0).record(7, 0).restore(0).replay(4).record(8, 3))
	l.pass(restore(0).replay(4, 3).save(1), restore(0).replay(0).save(2))
	l.pass(restore(0).replay(4, 3).record(9, 3).save(0))
	l.pass(restore(1).replay(3).save(1))
}

func checkSaves(p *probe, layout backend.StateLayout) {
	l := p.newChain(layout, 6).establish()
	l.pass(restore(zeros).save(0).advance(0).save(1, 2).advance(1).save(2).advance(2))
	l.pass(restore(1).advance(1, 2).save(3), restore(1).advance(1), restore(0).advance(0).save(0), restore(2))
	l.pass(restore(1).save(1), restore(2).save(0).advance(2).save(2).advance(3).restore(0).advance(2))
	// Two slots change places by way of a third.
	l.pass(restore(1).save(0).restore(3).save(1).restore(0).save(3).advance(1))
	// A state outlasts the slot from which it came, and that to which it went.
	l.pass(restore(1).save(0).advance(3).save(1).advance(4).save(0).restore(1).advance(4, 5).save(1).restore(zeros).save(2))
}

// checkRecurNaN gives a root a child with NaN in each input, and each of those a sound child.
func checkRecurNaN(p *probe, layout backend.StateLayout) {
	const root, sound, spoiled, heirs = 0, 1, 2, 2 + deltaInputs
	parents := make([]int, heirs)
	parents[root] = noToken
	l := p.newStateTree(layout, append(parents, interval(spoiled, heirs)...)...)
	for i, in := range l.layers[0].inputs {
		in.row(spoiled + i)[i%2*(in.cols-1)] = nan
	}
	l.establish()

	scripts := []script{restore(zeros).advance(root, sound).save(deltaInputs)}
	for i := range deltaInputs {
		scripts = append(scripts, restore(zeros).advance(root).record(spoiled+i, i).advance(heirs+i).save(i))
	}
	l.pass(scripts...)
	// Sound texts take over the slots, records and working states that held NaN.
	l.pass(
		restore(keyInput).restore(zeros).advance(root).record(sound, keyInput).save(keyInput),
		restore(zeros).advance(root, spoiled+keyInput).restore(zeros).advance(root).save(valueInput),
		restore(zeros).advance(root).replay(decayInput).save(queryInput).restore(deltaInputs).save(decayInput),
	)
	l.pass(restore(valueInput).replay(keyInput).save(strengthInput), restore(zeros).save(queryInput))
}

// checkStateLayers lets the layers drift apart.
func checkStateLayers(p *probe) {
	l := p.newChain(backend.StateLayout{Layers: 3, Heads: 2, KeyDim: 3, ValueDim: 4, Taps: 2}, 3).establish()
	l.pass(restore(zeros).advance(0).save(0).record(1, 0))
	l.passIn(1, 2, restore(0).replay(0).save(0).record(2, 0))
	l.pass(restore(0).replay(0).save(0))
	l.passIn(0, 1, restore(zeros).save(0))
}

// checkManySlots names ever higher slots, for which a backend must find room without losing the lower ones.
func checkManySlots(p *probe) {
	l := p.newChain(narrowStates, 2).establish()
	l.pass(restore(zeros).record(0, 1).save(1))
	l.pass(restore(1).record(1, 70).save(257))
	l.pass(restore(zeros).replay(1, 70).save(1025), restore(zeros).record(0, 1030).save(0))
	l.pass(restore(zeros).replay(1030, 70).save(1))
}
