package cache

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A state is one sequence's recurrent state in all layers. It changes only in that sequence's own passes, so another
// sequence's error cannot leave it half updated. A token that may still be rejected leaves only a small record. If
// the token is accepted, the next pass replays its record onto the state.
type state struct {
	pool *statePool
	// origin is the slot that holds the state so far, and tokens is the length that it covers. It starts as a
	// checkpoint's slot or none, and is the sequence's own slot from the first pass on.
	slot, origin, tokens int
	restored             *checkpoint // the checkpoint that it resumed from, held until the first pass is over
	// accepted are the records of the committed tokens that the state lacks.
	accepted []int

	// settled counts the first tentative tokens, which are already in the state. Each of the others has a record, in
	// order.
	parents, records []int
	settled          int

	// prompt is the prompt's length, and shared is how much of it matched an earlier text.
	prompt, shared int
	unpublished    []*checkpoint
	latest         *checkpoint // the last transient checkpoint that was published
}

// resume starts from the checkpoint at the end of those pages, if there are any.
func (p *statePool) resume(prefixes []prefix, shared, prompt int) *state {
	s := &state{pool: p, slot: p.slots.take(), origin: backend.NoSlot, prompt: prompt, shared: shared}
	if len(prefixes) > 0 {
		s.restored = p.published[prefixes[len(prefixes)-1]]
		p.use(s.restored)
		s.origin, s.tokens = s.restored.slot, s.restored.tokens
	}
	return s
}

// extend returns the script for more tentative tokens. The first settled of them go straight into the state, and may
// follow only other settled tokens.
func (s *state) extend(parents []int, settled int) backend.Script {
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
func (s *state) travel(script backend.Script, from, to int) backend.Script {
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

// keep adds a token to the state for good. It also saves a checkpoint where a later prompt is likely to diverge from
// this text. Those places are where this prompt diverged from an earlier text, the prompt's last page, and the
// answer's latest page.
func (s *state) keep(script backend.Script, action backend.StateAction, record int) backend.Script {
	// A chat template may change the last few tokens of a prompt in the next turn, so the page before those gets a
	// checkpoint too.
	const rewritten = 8
	script = append(script, backend.StateMove{Action: action, Slot: record})
	s.tokens++
	if s.tokens%backend.PageSize != 0 || s.tokens != s.shared && s.tokens+backend.PageSize+rewritten < s.prompt {
		return script
	}
	if last := len(s.unpublished) - 1; last < 0 || !s.unpublished[last].transient {
		added := s.pool.newCheckpoint()
		if added == nil {
			return script
		}
		s.unpublished = append(s.unpublished, added)
	}
	c := s.unpublished[len(s.unpublished)-1]
	c.tokens, c.transient = s.tokens, s.tokens >= s.prompt
	return append(script, backend.StateMove{Action: backend.Save, Slot: c.slot})
}

// commit keeps a path that starts with all the settled tokens. The passes so far must be over.
func (s *state) commit(path []int) {
	if len(s.parents) == 0 {
		return
	}
	needed := 0
	for _, node := range path[s.settled:] {
		s.accepted, needed = append(s.accepted, s.records[node-s.settled]), node-s.settled+1
	}
	s.pool.records.give(s.records[needed:]...)
	s.parents, s.records, s.settled = nil, s.records[:needed], 0
	s.releaseRestored()
}

// publish offers the checkpoints so far to later sequences, under the names of the text's pages.
func (s *state) publish(prefixes []prefix) {
	for _, c := range s.unpublished {
		if c.transient {
			if s.latest != nil && s.latest.transient {
				s.pool.drop(s.latest)
			}
			s.latest = c
		}
		s.pool.publish(c, prefixes[c.tokens/backend.PageSize-1])
	}
	s.unpublished = nil
}

func (s *state) releaseRestored() {
	if s.restored != nil {
		s.pool.release(s.restored)
		s.restored = nil
	}
}

// RecallState sets dst to one recurrent layer's state, as the last pass left it.
func (s *Sequence) RecallState(dst backend.Tensor, layer int) {
	pool := s.state.pool
	pool.backend.RecallState(dst, pool.states, layer, s.state.slot)
}

// close gives back all that was not published. It must be called once.
func (s *state) close() {
	s.releaseRestored()
	for _, c := range s.unpublished {
		s.pool.drop(c)
	}
	s.pool.slots.give(s.slot)
	s.pool.records.give(s.records...)
}
