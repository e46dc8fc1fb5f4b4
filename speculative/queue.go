package speculative

import (
	"context"
	"fmt"
	"reflect"
)

// A Queue identifies the device on which a target or a draft runs. If both run on the same one, a proposal can stay
// there until it is verified, so the host waits for the device only once in a round. The zero value names no device.
type Queue struct {
	// Device is any comparable value that is equal for all users of the device, such as their backend.
	Device any
	// Owner is the target or the draft itself. The decoder ignores a Queue with another owner, so a wrapper that
	// merely forwards Info never receives tokens that it cannot read.
	Owner any
}

func sharesQueue(target Target, ofTarget Queue, draft Draft, ofDraft Queue) bool {
	same := func(a, b any) bool { return reflect.ValueOf(a).Comparable() && a != nil && a == b }
	return same(ofTarget.Owner, target) && same(ofDraft.Owner, draft) && same(ofTarget.Device, ofDraft.Device)
}

// queuedCount returns the number of queued tokens. That is 0 for nil, and -1 if they do not form a single row.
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
