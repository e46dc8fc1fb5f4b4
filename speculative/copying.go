package speculative

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
	"github.com/eaglet/eaglet/speculative/internal/lookup"
)

// likelyCopy is the chance of its first token from which a copy may take the draft's place. Below
// that it only fills in for a draft that proposes nothing, since the draft may know better.
const likelyCopy = 0.8

// A copied proposal comes from the request's prediction, from its own text, or from an earlier output.
type copied struct {
	tokens []int
	// preferred is set if it promises more than the draft.
	preferred bool
}

// follow gives a new generation a cursor for each text that it may copy.
//
// An earlier output of the same seed depends on the random numbers that a sampling verifier will draw again, so
// proposing it would bias that verifier. A prediction therefore changes those numbers. The history is left out
// instead, since it grows while the generation runs.
func (g *Generation) follow() {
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

// remember leaves the output for later generations to copy.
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

// copyRoom is the most tokens that the limits let it copy.
func (g *Generation) copyRoom() int {
	if len(g.cursors) == 0 || g.prefilling {
		return 0
	}
	return g.request.MaxTokens - len(g.output) - 1
}

// bestCopy returns the copy that promises most, cut to the tokens that are worth verifying.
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
	t.proposal = t.sampler.obey(certainChain(t.copy.tokens, t.proposal.Passes), 0)
	t.copies = len(t.proposal.Tokens) > 0
	return t.copies
}

// worthDrafting reports whether a lazy draft should catch up on the text. While the output is being copied,
// that must pay for itself before the copying resumes.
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
