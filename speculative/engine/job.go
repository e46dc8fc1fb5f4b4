package engine

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/speculative"
)

// A job is one request, from its submission to its last delta.
type job struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	request speculative.Request
	longest int // the most tokens that the prompt and the output can reach together

	// These belong to the scheduler's goroutine while the job runs.
	generation            *speculative.Generation // nil until the job first runs
	text                  *textStream
	submitted, lastOutput clock.Instant

	// The scheduler's mu guards these. A delta stays in unread until the reader has handled it.
	unread []Delta
	sent   int // tokens of output so far
	paused bool
	// decoding is set by the first token of output. A pause clears it, since the text is then run as a prompt
	// again.
	decoding bool
	err      error
	// news is signalled after each delta, and ended closed after the last.
	news, ended chan struct{}
	order       int // of submission
}

// roundTokens is the most that a round can add to a sequence, proposals included.
const roundTokens = 65

// awaits reports whether j should wait for other, which is computing a prompt that j can mostly reuse. A job
// never waits for a newer one, since those could keep arriving.
func (j *job) awaits(other *job) bool {
	const worthWaiting = 64
	own, theirs := j.request.Prompt, other.request.Prompt
	if other.order > j.order || other.sent > 0 || j.sent > 0 || j.request.PromptLogprobs || j.request.CacheKey != other.request.CacheKey {
		return false
	}
	enough := max(len(theirs)/2, other.generation.Stats().Reused+worthWaiting)
	return enough <= min(len(own), len(theirs)) && slices.Equal(own[:enough], theirs[:enough]) && sameImages(j.request.Images, other.request.Images, enough)
}

// takeDelta returns the output of the last round. A round that failed may still have some.
func (j *job) takeDelta() (delta Delta, ok bool) {
	g := j.generation
	if g.Done() {
		j.text.flush(g.FinishReason())
	}
	delta = j.text.take(g.Done())
	if delta.Tokens = slices.Clone(g.Tokens()[j.sent:]); j.sent == 0 && len(delta.Tokens) > 0 {
		delta.PromptLogprobs = g.PromptLogprobs()
	}
	if g.FinishReason() != "" && g.Err() == nil {
		delta.Summary = new(j.summary())
	}
	return delta, len(delta.Tokens) > 0 || delta.Text != "" || delta.Reasoning != "" || len(delta.ToolCalls) > 0
}

// summary may be called only on the scheduler's goroutine until the job has ended.
func (j *job) summary() Summary {
	s := Summary{Prompt: slices.Clone(j.request.Prompt), ReasoningTokens: j.text.reasoningTokens()}
	if g := j.generation; g != nil {
		if s.Stats = g.Stats(); g.Err() == nil {
			s.FinishReason = g.FinishReason()
		}
	}
	if s.FinishReason != "" && j.text.stoppedBy != "" { // the stop string may be in text that the parser held back
		s.FinishReason, s.StopString = speculative.FinishStop, j.text.stoppedBy
	}
	return s
}
