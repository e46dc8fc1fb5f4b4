package openai

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// lowestLogprob is what OpenAI gives for minus infinity, which JSON lacks.
const lowestLogprob = -9999

// A speller names tokens. Its tokenizer may be nil.
type speller struct{ tokenizer *chat.Tokenizer }

func (s speller) bytes(id int) []byte {
	if s.tokenizer == nil {
		return nil
	}
	return s.tokenizer.TokenBytes(id)
}

// name returns the token's text. A token that is empty or not valid UTF-8 gets a name from its id or its bytes.
func (s speller) name(id int) string {
	bytes := s.bytes(id)
	if len(bytes) == 0 {
		return fmt.Sprint("token_id:", id)
	}
	if utf8.Valid(bytes) {
		return string(bytes)
	}
	name := []byte("bytes:")
	for _, b := range bytes {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return string(name)
}

// textBytes returns the length of the tokens' text, which may be many times that of their ids.
func (s speller) textBytes(ids []int) (size int) {
	for _, id := range ids {
		size += len(s.bytes(id))
	}
	return size
}

type chosenToken struct {
	scoredToken
	Top []scoredToken `json:"top_logprobs"`
}

type scoredToken struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logprob"`
	Bytes   []int   `json:"bytes"` // a []byte would be written as base64
}

func (s speller) score(id int, logprob float64) scoredToken {
	token := scoredToken{Token: s.name(id), Logprob: max(logprob, lowestLogprob)}
	for _, b := range s.bytes(id) {
		token.Bytes = append(token.Bytes, int(b))
	}
	return token
}

func (s speller) chatLogprobs(tokens []speculative.Token) members {
	return members{{"content", s.scoredTokens(tokens)}, {"refusal", nil}}
}

func (s speller) scoredTokens(tokens []speculative.Token) any {
	return serving.List(len(tokens), func(i int) any {
		token := tokens[i]
		chosen := chosenToken{s.score(token.ID, token.Logprob), make([]scoredToken, len(token.Top))}
		for rank, candidate := range token.Top {
			chosen.Top[rank] = s.score(candidate.ID, candidate.Logprob)
		}
		return chosen
	})
}

// completionLogprobs has an entry in each list for each token of the prompt and then of the output.
func (s speller) completionLogprobs(prompt, output []speculative.Token, offsets []int) members {
	token := func(i int) speculative.Token {
		if i < len(prompt) {
			return prompt[i]
		}
		return output[i-len(prompt)]
	}
	// A prompt's first token has no score.
	scores := func(score func(speculative.Token) any) any {
		return serving.List(len(offsets), func(i int) any {
			if i == 0 && len(prompt) > 0 {
				return nil
			}
			return score(token(i))
		})
	}
	return members{
		{"tokens", serving.List(len(offsets), func(i int) any { return s.name(token(i).ID) })},
		{"token_logprobs", scores(func(t speculative.Token) any { return max(t.Logprob, lowestLogprob) })},
		{"top_logprobs", scores(s.topLogprobs)},
		{"text_offset", serving.List(len(offsets), func(i int) any { return offsets[i] })},
	}
}

// topLogprobs lists the chosen token too, as OpenAI does. If several tokens have the same name, it keeps the likeliest.
func (s speller) topLogprobs(token speculative.Token) any {
	top := make(members, 0, len(token.Top)+1)
	for _, candidate := range append(slices.Clip(token.Top), speculative.Candidate{ID: token.ID, Logprob: token.Logprob}) {
		name := s.name(candidate.ID)
		if !slices.ContainsFunc(top, func(m member) bool { return m.Name == name }) {
			top = append(top, member{name, max(candidate.Logprob, lowestLogprob)})
		}
	}
	return top
}
