package tokenizer

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// tiktoken is a vocabulary of byte strings with no list of merges. Two tokens merge if their bytes
// together are a token, and that token's id is the merge's rank.
type tiktoken struct {
	tokens  []string // by id
	ids     map[string]int32
	byteIDs [256]int32
}

// parseTiktoken reads lines of a token in base64 and its rank, in any order. The ranks must run
// from 0 without a gap, and every byte must be a token.
func parseTiktoken(text string) (*tiktoken, error) {
	v := &tiktoken{tokens: make([]string, 0, min(strings.Count(text, "\n")+1, maxTokenID))}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if err := v.addLine(line); err != nil {
			return nil, fault.In(err, "line %d", number)
		}
	}
	return v, v.index()
}

func (v *tiktoken) index() error {
	v.ids = make(map[string]int32, len(v.tokens))
	for rank, token := range v.tokens {
		if token == "" {
			return fmt.Errorf("rank %d is missing", rank)
		}
		if v.ids[token] = int32(rank); len(v.ids) == rank {
			return fmt.Errorf("ranks %d and %d are both %q", slices.Index(v.tokens, token), rank, token)
		}
	}
	for value := range v.byteIDs {
		id, ok := v.ids[string([]byte{byte(value)})]
		if !ok {
			return fmt.Errorf("byte 0x%02X has no token", value)
		}
		v.byteIDs[value] = id
	}
	return nil
}

func (v *tiktoken) addLine(line string) error {
	encoded, digits, _ := strings.Cut(line, " ")
	rank, err := strconv.Atoi(digits)
	if err != nil {
		return fmt.Errorf("%.40q is not a token, a space and a rank", line)
	}
	bytes, err := base64.StdEncoding.AppendDecode(make([]byte, 0, 32), []byte(encoded))
	if err != nil {
		return fmt.Errorf("%.40q has %w", line, err)
	}
	token := string(bytes)
	if err := checkID(token, rank); err != nil {
		return err
	}
	if missing := rank + 1 - len(v.tokens); missing > 0 {
		v.tokens = append(v.tokens, make([]string, missing)...)
	}
	if v.tokens[rank] != "" {
		return fmt.Errorf("rank %d is used twice", rank)
	}
	v.tokens[rank] = token
	return nil
}

func (v *tiktoken) encode(ids []int, word string, work *merger) []int {
	// Not only a shortcut: merging may fail to reach a word that is a token.
	if id, ok := v.ids[word]; ok {
		return append(ids, int(id))
	}
	work.reset(len(word))
	for i := range len(word) {
		work.add(v.byteIDs[word[i]])
	}
	return work.run(ids, v.join)
}

func (v *tiktoken) join(left, right int32) (merge, bool) {
	id, ok := v.ids[v.tokens[left]+v.tokens[right]]
	return merge{rank: id, id: id}, ok
}
