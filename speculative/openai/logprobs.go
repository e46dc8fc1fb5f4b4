package openai

import (
	"fmt"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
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

// name returns the token's text. Where that is no whole text, it still tells tokens apart.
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

type chatLogprobs struct {
	Content []chosenToken `json:"content"`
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

func (s speller) chatLogprobs(tokens []speculative.Token) *chatLogprobs {
	content := make([]chosenToken, len(tokens))
	for i, token := range tokens {
		content[i] = chosenToken{s.score(token.ID, token.Logprob), make([]scoredToken, len(token.Top))}
		for rank, candidate := range token.Top {
			content[i].Top[rank] = s.score(candidate.ID, candidate.Logprob)
		}
	}
	return &chatLogprobs{content}
}

// completionLogprobs has an entry in each list for each token.
type completionLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []*float64           `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func newCompletionLogprobs() *completionLogprobs {
	return &completionLogprobs{[]string{}, []*float64{}, []map[string]float64{}, []int{}}
}

// add lists the token among its rivals too, as OpenAI does.
func (l *completionLogprobs) add(s speller, token speculative.Token, offset int) {
	name, logprob := s.name(token.ID), max(token.Logprob, lowestLogprob)
	top := map[string]float64{name: logprob}
	for _, rival := range token.Top {
		if best, listed := top[s.name(rival.ID)]; !listed || rival.Logprob > best {
			top[s.name(rival.ID)] = max(rival.Logprob, lowestLogprob)
		}
	}
	l.Tokens, l.Logprobs = append(l.Tokens, name), append(l.Logprobs, &logprob)
	l.Top, l.Offsets = append(l.Top, top), append(l.Offsets, offset)
}
