package target

import (
	"math/bits"

	"github.com/eaglet/eaglet/backend/placement"
)

// planChunks chooses the prefill chunk for a GPU, which multiplies in tiles of 128 tokens. Even a short pass reads
// nearly every expert, so a chunk must be long enough to fill a good part of a tile for each expert.
func (m *Model) planChunks() {
	// With two pieces of leastPiece tokens, a dense model's usual matrices have a tile for each multiprocessor.
	// Beyond mostChunk tokens, requests that are decoding would wait too long for their next round.
	const tiledVisits, leastPiece, mostChunk = 32, 256, 8192
	if !placement.OnCards(m.weights.Backend) {
		return
	}
	m.tiledFrom = tiledVisits * m.weights.TokensPerVisit
	piece := 1 << bits.Len(uint(max(m.tiledFrom, leastPiece)-1))
	if m.expandFrom == 0 {
		m.info.PrefillChunk = min(piece*max(m.weights.Placement.Pieces(mostChunk), 2), mostChunk)
	}
}

// pieceCount returns how many pieces to cut a pass into. Each piece stays long enough for expanded attention. If the
// whole pass is long enough to multiply the experts in tiles, so is each piece.
func (m *Model) pieceCount(tokens int) int {
	least := max(m.expandFrom, 1)
	if tokens >= m.tiledFrom {
		least = max(least, m.tiledFrom)
	}
	return min(m.weights.Placement.Pieces(tokens), max(tokens/least, 1))
}
