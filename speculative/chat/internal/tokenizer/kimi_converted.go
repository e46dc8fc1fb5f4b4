package tokenizer

import (
	"slices"
	"strings"
)

// kimiPattern is what splitKimi follows, as a tokenizer.json that was converted from tiktoken.model has it.
const kimiPattern = `[\p{Han}]+` +
	`|[^\r\n\p{L}\p{N}]?` + kimiUpper + `*` + kimiLower + `+` + kimiContraction +
	`|[^\r\n\p{L}\p{N}]?` + kimiUpper + `+` + kimiLower + `*` + kimiContraction +
	`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

const (
	kimiUpper       = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	kimiLower       = `[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	kimiContraction = `(?i:'s|'t|'re|'ve|'m|'ll|'d)?`
)

// convertedKimiMarkers returns the names that a tokenizer.json gives to Kimi's marker ids, and the
// first of those ids. It is not ok for another family's file, or one with tokens at other ids.
func (t *Tokenizer) convertedKimiMarkers(file *tokenizerFile, model *bpe, listed []addedToken, template string) (markers map[int]addedToken, first int, ok bool) {
	// Some converters put the markers into the vocabulary, whether or not they list them too.
	first = len(file.vocabulary)
	if bos := model.id(kimiBOS); bos != noToken && model.id(kimiEOS) == bos+1 {
		first = int(bos)
	}
	var unlisted []addedToken
	for _, entry := range file.vocabulary {
		if entry.id >= first {
			unlisted = append(unlisted, addedToken{ID: entry.id, Content: entry.token, Special: !steers(entry.token)})
		}
	}
	markers = map[int]addedToken{}
	for _, token := range slices.Concat(unlisted, listed) {
		if token.ID < first || token.ID >= first+kimiMarkerCount {
			return nil, 0, false
		}
		if !kimiPlaceholder.MatchString(token.Content) {
			markers[token.ID] = token
		}
	}

	// Another family may share any one of these signs.
	splits, ends, speaks := t.preTokenizer.splitsAsKimi, markers[first+1].Content == kimiEOS, strings.Contains(template, kimiMiddle)
	return markers, first, splits && (ends || speaks) || ends && speaks
}
