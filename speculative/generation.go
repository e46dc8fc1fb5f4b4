package speculative

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
	"github.com/eaglet/eaglet/speculative/internal/lookup"
)

// A FinishReason says why a generation ended.
type FinishReason string

const (
	// FinishStop means an end token, or that [Request.Stop] returned true.
	FinishStop FinishReason = "stop"
	// FinishLength means that the output reached MaxTokens or filled the context.
	FinishLength FinishReason = "length"
)

// A Generation is one request in progress. It releases its sequences when it
// finishes or fails.
type Generation struct {
	decoder *Decoder
	request Request
	values  context.Context // the context given to Start, of which only the values are used
	sampler *Sampler
	target  Sequence      // nil while paused, and once done
	draft   DraftSequence // nil without a draft
	cursors []*lookup.Cursor

	text      []int      // the prompt and the output
	committed int        // tokens of text that the target holds; all but the last, after prefill
	undrafted int        // tokens emitted since the draft last proposed
	expected  depth.Rate // how often the tokens that its grammar expects are accepted
	// prefilling is set from the opening of the sequences to the next token of output.
	prefilling bool
	done       bool

	prompt []Token // as far as it is scored
	output []Token
	stats  Stats
	firsts firstProposals
	finish FinishReason
	err    error
}

// Tokens returns the output so far. The caller must not change it.
func (g *Generation) Tokens() []Token { return slices.Clip(g.output) }

// PromptLogprobs returns the prompt's tokens with their logprobs, if the request asked for them. It is complete once
// there is output. The first token has no logprob. The caller must not change the result.
func (g *Generation) PromptLogprobs() []Token { return slices.Clip(g.prompt) }

// Done reports whether the generation has finished, failed or been closed.
func (g *Generation) Done() bool { return g.done }

// FinishReason is empty unless the generation has finished.
func (g *Generation) FinishReason() FinishReason { return g.finish }

// Err returns the error that ended the generation, if any.
func (g *Generation) Err() error { return g.err }

// Stats returns the counts so far.
func (g *Generation) Stats() Stats { return g.stats }

// Close ends the generation. It may be called more than once.
func (g *Generation) Close() error {
	if mask := g.sampler.mask; mask != nil {
		mask.seek(nil)
	}
	if !g.done {
		g.remember()
	}
	g.done, g.cursors = true, nil
	return g.release()
}

// Pause releases the generation's cache and keeps its other state. Call it between rounds to make room for other
// generations. Its next round opens new sequences, and runs the whole text as a prompt. With a bit-exact target and
// the default verifier, the output does not change.
func (g *Generation) Pause() {
	if err := g.release(); err != nil {
		g.end(err)
	}
}

// All runs the generation alone and yields its output, then its error if it
// fails. Leaving the loop early closes it.
func (g *Generation) All(ctx context.Context) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		for next := 0; next < len(g.output) || !g.Done(); {
			if next == len(g.output) {
				g.decoder.Round(ctx, g)
				continue
			}
			if !yield(g.output[next], nil) {
				g.end(nil)
				return
			}
			next++
		}
		if g.err != nil {
			yield(Token{}, g.err)
		}
	}
}

func (g *Generation) scoresPrompt() bool { return g.request.PromptLogprobs && len(g.output) == 0 }

// room is the most tokens that the draft may propose. A round emits one token
// more than it accepts, and all of them must fit the limits.
func (g *Generation) room() int {
	if g.draft == nil || g.prefilling {
		return 0
	}
	return min(g.request.MaxTokens-len(g.output)-1, g.decoder.draftInfo.MaxContext-len(g.text))
}

// emit adds one token to the output, and decides whether it is the last.
func (g *Generation) emit(token Token) error {
	if err := g.sampler.settle(token.ID); err != nil {
		return err
	}
	g.output, g.text = append(g.output, token), append(g.text, token.ID)
	g.prefilling = false
	for _, cursor := range g.cursors {
		cursor.Advance(g.text)
	}
	stopped := g.request.Stop != nil && g.request.Stop(token)
	if stopped || slices.Contains(g.request.EndTokens, token.ID) {
		g.finish = FinishStop
	} else if len(g.output) == g.request.MaxTokens {
		g.finish = FinishLength
	}
	return nil
}

func (g *Generation) end(err error) { g.err = errors.Join(g.err, err, g.Close()) }

func (g *Generation) release() error {
	err := g.releaseDraft()
	if target := g.target; target != nil {
		g.target = nil
		g.decoder.open--
		err = errors.Join(err, target.Close())
	}
	return err
}

func (g *Generation) releaseDraft() error {
	draft := g.draft
	if draft == nil {
		return nil
	}
	g.draft = nil
	return draft.Close()
}
