package target

import (
	"math/bits"

	"github.com/eaglet/eaglet/backend/placement"
)

// planChunks sizes the passes of a prompt for a card, which multiplies in tiles of 128 tokens. A pass reads
// nearly every expert however short it is, so a mixture's must be long enough to bring each a good part of a tile.
func (m *Model) planChunks() {
	// With two pieces of leastPiece, a dense model's usual matrices have a tile for each multiprocessor.
	// Beyond mostChunk, requests that are decoding would wait too long for a round.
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

// pieceCount keeps pieces long enough to be expanded and, if the whole pass is, to reach the experts in tiles.
func (m *Model) pieceCount(tokens int) int {
	least := max(m.expandFrom, 1)
	if tokens >= m.tiledFrom {
		least = max(least, m.tiledFrom)
	}
	return min(m.weights.Placement.Pieces(tokens), max(tokens/least, 1))
}
