package kda

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative/internal/paging"
)

// A Sequence is one text's state. That changes only in the sequence's own passes, so no
// other's fault can leave it half done.
type Sequence struct {
	pool  *Pool
	pages *paging.Sequence
	// origin has the state after so many tokens. From the first pass on, it is the sequence's own slot.
	slot, origin, tokens int
	restored             *checkpoint // is in use until that pass is over
	// accepted are the records of the committed tokens that the state lacks.
	accepted []int

	// Of the tentative tokens, the first so many are settled, and so in the state. The others have records, in order.
	parents, records []int
	settled          int

	// prompt is its length, and shared that of its start which the cache has seen before.
	prompt, shared int
	unpublished    []*checkpoint
	latest         *checkpoint // that was published in passing
}

// Open starts a sequence from the last checkpoint within pages, which it cuts to that length.
func (p *Pool) Open(pages *paging.Sequence, prompt int) *Sequence {
	s := &Sequence{pool: p, pages: pages, slot: p.slots.take(), origin: backend.NoSlot, prompt: prompt}
	s.shared, _ = pages.Length()
	for tokens := s.shared; tokens > 0 && s.restored == nil; tokens -= backend.PageSize {
		if s.restored = p.published[pages.PageBefore(tokens)]; s.restored != nil {
			p.use(s.restored)
			s.origin, s.tokens = s.restored.slot, tokens
		}
	}
	pages.Truncate(s.tokens)
	return s
}

// Extend returns the script for more tentative tokens, of which the first so many are settled.
// Those may follow only others that are.
func (s *Sequence) Extend(parents []int, settled int) backend.Script {
	script := backend.Script{{Action: backend.Restore, Slot: s.origin}}
	for _, record := range s.accepted {
		script = s.keep(script, backend.Replay, record)
	}
	for range settled {
		script = s.keep(script, backend.Advance, backend.NoSlot)
	}
	if len(script) > 1 || s.origin != s.slot {
		script = append(script, backend.StateMove{Action: backend.Save, Slot: s.slot})
	}
	first := len(s.parents) + settled
	s.origin, s.accepted, s.parents, s.settled = s.slot, nil, append(s.parents, parents...), s.settled+settled

	for node, at := first, s.settled-1; node < len(s.parents); node, at = node+1, node {
		script = s.travel(script, at, s.parents[node])
		if node-s.settled == len(s.records) {
			s.records = append(s.records, s.pool.records.take())
		}
		script = append(script, backend.StateMove{Action: backend.Advance, Slot: s.records[node-s.settled]})
	}
	return script
}

// travel takes the working state from one tentative token to another.
func (s *Sequence) travel(script backend.Script, from, to int) backend.Script {
	var back backend.Script
	for ; to != from && to >= s.settled; to = s.parents[to] {
		back = append(back, backend.StateMove{Action: backend.Replay, Slot: s.records[to-s.settled]})
	}
	if to != from {
		script = append(script, backend.StateMove{Action: backend.Restore, Slot: s.slot})
	}
	slices.Reverse(back)
	return append(script, back...)
}

// keep adds a token for good, and a checkpoint where a later prompt is likely to part from this text: where
// this one parted from an earlier one, at the prompt's last page, and at the latest page of the answer.
func (s *Sequence) keep(script backend.Script, action backend.StateAction, record int) backend.Script {
	// A template may rewrite the last few tokens of a prompt, which then cost its last page.
	const rewritten = 8
	script = append(script, backend.StateMove{Action: action, Slot: record})
	s.tokens++
	if s.tokens%backend.PageSize != 0 || s.tokens != s.shared && s.tokens+backend.PageSize+rewritten < s.prompt {
		return script
	}
	if last := len(s.unpublished) - 1; last < 0 || !s.unpublished[last].passing {
		added := s.pool.newCheckpoint()
		if added == nil {
			return script
		}
		s.unpublished = append(s.unpublished, added)
	}
	c := s.unpublished[len(s.unpublished)-1]
	c.tokens, c.passing = s.tokens, s.tokens >= s.prompt
	return append(script, backend.StateMove{Action: backend.Save, Slot: c.slot})
}

// Commit keeps a path that starts with all the settled tokens. The passes so far must be over.
func (s *Sequence) Commit(path []int) {
	if len(s.parents) == 0 {
		return
	}
	needed := 0
	for _, node := range path[s.settled:] {
		s.accepted, needed = append(s.accepted, s.records[node-s.settled]), node-s.settled+1
	}
	s.pool.records.give(s.records[needed:]...)
	s.parents, s.records, s.settled = nil, s.records[:needed], 0
	s.letGo()
}

// Publish offers the checkpoints so far to later sequences. It must follow the publishing of their pages.
func (s *Sequence) Publish() {
	for _, c := range s.unpublished {
		if c.passing {
			if s.latest != nil && s.latest.passing {
				s.pool.drop(s.latest)
			}
			s.latest = c
		}
		s.pool.publish(c, s.pages.PageBefore(c.tokens))
	}
	s.unpublished = nil
}

func (s *Sequence) letGo() {
	if s.restored != nil {
		s.pool.release(s.restored)
		s.restored = nil
	}
}

// Recall sets dst to one layer of the state, as the last pass left it.
func (s *Sequence) Recall(dst backend.Tensor, layer int) {
	s.pool.backend.RecallState(dst, s.pool.states, layer, s.slot)
}

// Close gives back all that was not published. It must be called once.
func (s *Sequence) Close() {
	s.letGo()
	for _, c := range s.unpublished {
		s.pool.drop(c)
	}
	s.pool.slots.give(s.slot)
	s.pool.records.give(s.records...)
}
