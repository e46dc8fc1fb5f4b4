package gpu

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend/internal/stage"
)

// votes are how the ranks of a stage agree. All have the same all-gathers in the same order, and each
// tells the others of every batch that has some: where it ends, and what it could replay.
//
// A rank sends its vote before it waits for any, and starts its batch before it waits for votes on later
// all-gathers. So the first all-gather that some rank has not started never waits for a later one.
type votes struct {
	stage.Peers
	// gathers counts this rank's all-gathers so far, and heard those that each peer's votes have covered.
	gathers uint64
	heard   []uint64
	// These are reused.
	message    []byte
	words      []uint64
	candidates []*graph
}

// A vote is words: the count of all-gathers at the batch's end, a yes or no, and the captures that the rank has of the batch.
const voteEnd, voteYes, voteCaptures, wordBytes = 0, 1, 2, 8

func newVotes(peers stage.Peers) votes {
	return votes{Peers: peers, heard: make([]uint64, peers.Ranks)}
}

// onBatch returns the graph that all ranks are to replay. Without one they launch directly, and either
// all or none are to capture the batch later. [votes.catchUp] must follow that launch.
func (v *votes) onBatch(gathers int, known []*graph, willing bool) (common *graph, capture bool, err error) {
	start := v.gathers
	v.gathers += uint64(gathers)
	unsent := v.cast(willing, known)
	v.candidates = append(v.candidates[:0], known...)
	aligned := true
	for peer := range v.Ranks {
		if peer == v.Index {
			continue
		}
		if v.heard[peer] > start { // its batch began earlier
			aligned = false
			continue
		}
		vote, err := v.hear(peer)
		if err != nil {
			return nil, false, err
		}
		aligned, willing = aligned && vote[voteEnd] == v.gathers, willing && vote[voteYes] != 0
		v.candidates = slices.DeleteFunc(v.candidates, func(g *graph) bool { return !slices.Contains(vote[voteCaptures:], g.capture) })
	}
	if aligned && len(v.candidates) > 0 {
		return slices.MaxFunc(v.candidates, func(a, b *graph) int { return cmp.Compare(a.capture, b.capture) }), false, unsent
	}
	return nil, aligned && willing, unsent
}

// catchUp reads the votes of peers whose batches were shorter, so that none is left among other messages.
func (v *votes) catchUp() error {
	for peer := range v.Ranks {
		for peer != v.Index && v.heard[peer] < v.gathers {
			if _, err := v.hear(peer); err != nil {
				return err
			}
		}
	}
	return nil
}

// unanimous is for a question that all ranks ask between programs.
func (v *votes) unanimous(yes bool) (bool, error) {
	unsent := v.cast(yes, nil)
	for peer := range v.Ranks {
		if peer == v.Index {
			continue
		}
		vote, err := v.hear(peer)
		if err != nil {
			return false, err
		}
		yes = yes && vote[voteYes] != 0
	}
	return yes, unsent
}

// cast sends a vote to all peers. Its error should wait: a peer that has left may have said why.
func (v *votes) cast(yes bool, known []*graph) (err error) {
	v.words = append(v.words[:0], v.gathers, 0)
	if yes {
		v.words[voteYes] = 1
	}
	for _, g := range known {
		v.words = append(v.words, g.capture)
	}
	v.message = slices.Grow(v.message[:0], wordBytes*len(v.words)+1) // and a byte that Send may append
	for _, word := range v.words {
		v.message = binary.LittleEndian.AppendUint64(v.message, word)
	}
	for peer := range v.Ranks {
		if peer != v.Index {
			err = cmp.Or(err, v.Send(v.First+peer, v.message))
		}
	}
	return err
}

// hear returns a peer's next vote, which is valid until the next call.
func (v *votes) hear(peer int) ([]uint64, error) {
	message, err := v.Receive(v.First + peer)
	if err != nil {
		return nil, err
	}
	if len(message) < voteCaptures*wordBytes || len(message)%wordBytes != 0 {
		return nil, fmt.Errorf("rank %d sent a vote of %d bytes", v.First+peer, len(message))
	}
	v.words = v.words[:0]
	for word := range slices.Chunk(message, wordBytes) {
		v.words = append(v.words, binary.LittleEndian.Uint64(word))
	}
	v.heard[peer] = v.words[voteEnd]
	return v.words, nil
}
