package speculative

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
	"github.com/eaglet/eaglet/speculative/internal/lookup"
)

// likelyCopy is how likely a copy's first token must be for the copy to replace the draft's proposal. A less likely
// copy is used only if the draft proposes nothing.
const likelyCopy = 0.8

// A copied proposal comes from the request's prediction, from its own text, or from an earlier output.
type copied struct {
	tokens []int
	// preferred is set if it is expected to be faster than the draft.
	preferred bool
}

// openCursors gives a new generation a cursor for each text that it may copy.
//
// An earlier output with the same seed depends on the same random numbers that a sampling verifier will draw again,
// so proposing that output would bias the verifier. A prediction may be such an output, so it is hashed into the
// verifier's seed. The history grows while the generation runs and cannot be hashed, so it is not used with such a
// verifier.
func (g *Generation) openCursors() {
	if len(g.request.Prediction) > 0 {
		for _, token := range g.request.Prediction {
			g.sampler.ownSeed = tokenHash(g.sampler.ownSeed, token+1)
		}
		g.cursors, g.request.Prediction = append(g.cursors, lookup.Predict(g.request.Prediction)), nil
	}
	if opts := g.decoder.opts; opts.PromptLookup && g.draft != nil && opts.DraftTokens == 0 {
		g.cursors = append(g.cursors, lookup.Repeat(g.request.Prompt))
	}
	samples := g.sampler.independent && g.request.Sampling.Temperature > 0
	if history := g.decoder.history; history != nil && !g.request.NoDraft && !samples {
		if cursor := history.Follow(g.request.CacheKey); cursor != nil {
			g.cursors = append(g.cursors, cursor)
		}
	}
}

// remember saves the output for later generations to copy.
func (g *Generation) remember() {
	if history := g.decoder.history; history != nil {
		history.Add(g.request.CacheKey, g.text[len(g.request.Prompt):])
	}
}

// planCopies gives each turn its best copy.
func planCopies(turns []*turn, copier depth.Copier, draftSpeed float64) {
	for _, t := range turns {
		most := cmp.Or(t.decoder.opts.DraftTokens, depth.CopyLimit(t.decoder.open))
		t.copy = t.bestCopy(min(most, t.copyRoom()), copier, draftSpeed)
	}
}

// copyRoom is the most tokens that a copy may have, given the request's limits.
func (g *Generation) copyRoom() int {
	if len(g.cursors) == 0 || g.prefilling {
		return 0
	}
	return g.request.MaxTokens - len(g.output) - 1
}

// bestCopy returns the copy with the highest expected speed, cut to the tokens that are worth verifying.
func (t *turn) bestCopy(most int, copier depth.Copier, draftSpeed float64) (best copied) {
	bestSpeed := 1.0
	for _, cursor := range t.cursors {
		tokens, chances := cursor.Guess(most)
		if end := slices.IndexFunc(tokens, t.sampler.IsEndToken); end >= 0 {
			chances = chances[:end]
		}
		count, speed := copier.Choose(chances)
		if t.decoder.opts.DraftTokens > 0 && len(chances) > 0 { // nothing is timed, so any likely copy beats the draft
			count, speed = len(chances), 1+chances[0]
		}
		if speed > bestSpeed {
			best, bestSpeed = copied{tokens[:count], chances[0] >= likelyCopy && speed > draftSpeed}, speed
		}
	}
	return best
}

// proposeCopy gives a turn its copy, if it has one.
func (t *turn) proposeCopy() bool {
	if len(t.copy.tokens) == 0 {
		return false
	}
	t.proposal = t.sampler.applyGrammar(certainChain(t.copy.tokens, t.proposal.Passes), 0)
	t.copies = len(t.proposal.Tokens) > 0
	return t.copies
}

// worthDrafting reports whether a lazy draft should catch up on the text. During a pause in copying, the draft must
// save that time again before the copying is expected to resume.
func (t *turn) worthDrafting(gate depth.Gate) bool {
	behind, room := t.deferred, t.room()
	_, lazy := t.draft.(LazySequence)
	for _, cursor := range t.cursors {
		if gap, ok := cursor.Gap(); ok && lazy {
			behind, room = max(behind, t.undrafted), min(room, gap)
		}
	}
	return gate.Admits(behind, len(t.output), room)
}
