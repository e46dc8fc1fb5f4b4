package speculative

import (
	"context"
	"math"
	"slices"
)

// A Token is one token of output.
type Token struct {
	// ID is the token's index in the vocabulary.
	ID int
	// Logprob is the target's own log-probability, before bias, penalties and
	// temperature. It is set if the request asks for logprobs.
	Logprob float64
	// Top holds the likeliest tokens at this position, best first, if asked for.
	Top []Candidate
	// Drafted is set if the token was an accepted proposal.
	Drafted bool
}

// A Candidate is a token that could have been chosen.
type Candidate struct {
	// ID is the token's index in the vocabulary.
	ID int
	// Logprob is as in [Token].
	Logprob float64
}

// scorePrompt gives logprobs to the prompt tokens that follow those of the turn's chunk.
func (t *turn) scorePrompt(ctx context.Context, logits Rows) error {
	for row := 0; row < t.settled && len(t.prompt) < len(t.text); row++ {
		token := Token{ID: t.text[len(t.prompt)]}
		if err := logits.Read(ctx, row, t.decoder.row); err != nil {
			return err
		}
		if err := token.setLogprobs(t.decoder.row, t.request.TopLogprobs); err != nil {
			return err
		}
		t.prompt = append(t.prompt, token)
	}
	return nil
}

// setLogprobs fills in Logprob and up to count of Top from the logits that chose t.
func (t *Token) setLogprobs(logits []float32, count int) error {
	best, err := argmax(logits)
	if err != nil {
		return err
	}
	top, total := float64(logits[best]), 0.0
	for _, logit := range logits {
		total += expNonPositive(float64(logit) - top)
	}
	logTotal := top + math.Log(total)
	t.Logprob = float64(logits[t.ID]) - logTotal
	t.Top = slices.Grow(t.Top, count)
	for id := 0; count > 0 && id < len(logits); id++ {
		logprob, rank := float64(logits[id])-logTotal, len(t.Top)
		for rank > 0 && logprob > t.Top[rank-1].Logprob {
			rank--
		}
		if rank < count {
			t.Top = slices.Insert(t.Top[:min(len(t.Top), count-1)], rank, Candidate{id, logprob})
		}
	}
	return nil
}
