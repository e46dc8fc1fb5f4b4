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
	longest int // the most that prompt and output can come to

	// These belong to the scheduler's goroutine while the job runs.
	generation            *speculative.Generation // nil until it first does
	text                  *textStream
	submitted, lastOutput clock.Instant

	// The scheduler's mu guards these. The first of unread may be with the reader.
	unread []Delta
	sent   int // tokens
	paused bool
	// decoding is set from a token of output until a pause, after which the text runs as a prompt again.
	decoding bool
	err      error
	// news is signalled after each delta, and ended closed after the last.
	news, ended chan struct{}
	order       int // of submission
}

// roundTokens is the most that a round can add to a sequence, proposals included.
const roundTokens = 65

// awaits reports whether other is running a prompt of which j will be able to reuse much.
// It waits for no younger job, since those could keep coming.
func (j *job) awaits(other *job) bool {
	const worthWaiting = 64
	own, theirs := j.request.Prompt, other.request.Prompt
	if other.order > j.order || other.sent > 0 || j.sent > 0 || j.request.PromptLogprobs || j.request.CacheKey != other.request.CacheKey {
		return false
	}
	enough := max(len(theirs)/2, other.generation.Stats().Reused+worthWaiting)
	return enough <= min(len(own), len(theirs)) && slices.Equal(own[:enough], theirs[:enough]) && sameImages(j.request.Images, other.request.Images, enough)
}

// takeDelta returns what the last round added, which may be something even if it failed.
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

// summary is for the scheduler's goroutine, or for any once the job has ended.
func (j *job) summary() Summary {
	s := Summary{Prompt: slices.Clone(j.request.Prompt), ReasoningTokens: j.text.reasoningTokens()}
	if g := j.generation; g != nil {
		if s.Stats = g.Stats(); g.Err() == nil {
			s.FinishReason = g.FinishReason()
		}
	}
	if s.FinishReason != "" && j.text.stoppedBy != "" { // perhaps by text that a parser held back until now
		s.FinishReason, s.StopString = speculative.FinishStop, j.text.stoppedBy
	}
	return s
}
