package speculative

import (
	"context"
	"fmt"
	"reflect"
)

// A Queue says where a target or a draft queues its work. If both are on one device, a proposal
// can stay there until it has been verified, so that the host waits only once in a round.
type Queue struct {
	// Device is equal for those that share one, such as their backend.
	Device any
	// Owner is the target or the draft itself. A wrapper that only passes on Info is therefore given no queued tokens.
	Owner any
}

func sharesQueue(target Target, ofTarget Queue, draft Draft, ofDraft Queue) bool {
	same := func(a, b any) bool { return reflect.ValueOf(a).Comparable() && a != nil && a == b }
	return same(ofTarget.Owner, target) && same(ofDraft.Owner, draft) && same(ofTarget.Device, ofDraft.Device)
}

// queuedCount returns how many tokens are in a row of them, which may be nil, or -1 if it is not one row.
func queuedCount(queued Rows) int {
	if queued == nil {
		return 0
	}
	if rows, count := queued.Shape(); rows == 1 && count > 0 {
		return count
	}
	return -1
}

// learnQueued fills in the proposal with the tokens that the target found on its device.
func (t *turn) learnQueued(ctx context.Context, tokens []int) error {
	queued := t.proposal.Queued
	if queued == nil {
		return nil
	}
	if len(tokens) != len(t.proposal.Tokens) {
		return invalidf("the target returned %d of %d queued tokens", len(tokens), len(t.proposal.Tokens))
	}
	t.proposal.Tokens, t.proposal.Queued = tokens, nil
	err := checkTokens("proposed", tokens, t.decoder.targetInfo.Vocabulary)
	if err == nil {
		return nil
	}
	if cause := queued.Read(ctx, 0, make([]float32, len(tokens))); cause != nil {
		err = fmt.Errorf("a proposed token is missing: %w", cause)
	}
	return t.failDraft(ctx, err)
}
