package tokenizer

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/files"
)

// kimiMarkerCount ids follow the ranks of tiktoken.model. Those without a name are reserved.
const kimiMarkerCount = 256

const (
	kimiBOS     = "[BOS]"
	kimiEOS     = "[EOS]"
	kimiTurnEnd = "<|im_end|>"
	kimiMiddle  = "<|im_middle|>"
)

// kimiCommonMarkers are those that all versions since K2 have, by distance from the first marker.
var kimiCommonMarkers = map[int]addedToken{
	0:   {Content: kimiBOS, Special: true},
	1:   {Content: kimiEOS, Special: true},
	9:   {Content: "[EOT]", Special: true},
	254: {Content: "[UNK]", Special: true},
	255: {Content: "[PAD]", Special: true},
}

// kimiK3Markers take the place of the two lists below.
var kimiK3Markers = map[int]addedToken{
	2: {Content: K3MessageEnd, Special: true},
	3: {Content: K3Open},
	4: {Content: K3Close},
	5: {Content: K3Separator},
}

// kimiK2Markers are those of K2 to K2.7, and of Kimi-Linear.
var kimiK2Markers = map[int]addedToken{
	2:  {Content: kimiTurnEnd, Special: true},
	3:  {Content: "<|im_user|>", Special: true},
	4:  {Content: "<|im_assistant|>", Special: true},
	6:  {Content: "<|start_header_id|>", Special: true},
	7:  {Content: "<|end_header_id|>", Special: true},
	10: {Content: "<|im_system|>", Special: true},
	11: {Content: KimiSectionBegin},
	12: {Content: KimiSectionEnd},
	13: {Content: KimiCallBegin},
	14: {Content: KimiArguments},
	15: {Content: KimiCallEnd},
	17: {Content: kimiMiddle, Special: true},
}

// kimiLaterMarkers are those that came with thinking and with images.
var kimiLaterMarkers = map[int]addedToken{
	18: {Content: "<|media_begin|>", Special: true},
	19: {Content: "<|media_content|>", Special: true},
	20: {Content: "<|media_end|>", Special: true},
	21: {Content: "<|media_pad|>", Special: true},
	22: {Content: ThinkBegin},
	23: {Content: ThinkEnd},
}

// newKimiTokenizer builds Moonshot's tokenizer from the text of tiktoken.model. The source of the
// chat template, which may be empty, tells the version where the config does not.
func newKimiTokenizer(text string, config tokenizerConfig, template string) (*Tokenizer, error) {
	if err := checkKimiConfig(config, template); err != nil {
		return nil, err
	}
	model, err := parseTiktoken(text)
	if err != nil {
		return nil, err
	}
	if !namesKimi(config) {
		if err := checkKimiVocabulary(model); err != nil {
			return nil, err
		}
	}
	t := &Tokenizer{chunks: kimiChunks, preTokenizer: preTokenizer{steps: []splitter{splitKimi}}, model: model, named: config.namedTokens}
	t.Pieces = make([]Piece, 0, len(model.tokens)+kimiMarkerCount)
	for id, token := range model.tokens {
		t.setPiece(id, Piece{Bytes: token})
	}
	if err := t.addKimiMarkers(config.AddedTokens, len(model.tokens), template); err != nil {
		return nil, err
	}
	return t, nil
}

// addKimiMarkers gives a meaning to all the ids from first on.
func (t *Tokenizer) addKimiMarkers(listed map[int]addedToken, first int, template string) error {
	listed = completeKimiMarkers(listed, first, t.named, template)
	if err := checkKimiMarkers(listed, first, t.named.EOS); err != nil {
		return err
	}
	for id := first; id < first+kimiMarkerCount; id++ {
		t.addKimiMarker(id, listed[id])
	}
	return nil
}

// A placeholder's number is usually its id, but need not be.
var kimiPlaceholder = regexp.MustCompile(`^(<\|reserved_token_\d+\|>)?$`)

// realNames returns the names that are neither empty nor placeholders.
func realNames(listed map[int]addedToken) map[string]bool {
	names := map[string]bool{}
	for _, token := range listed {
		if !kimiPlaceholder.MatchString(token.Content) {
			names[token.Content] = true
		}
	}
	return names
}

// completeKimiMarkers adds the markers that a config leaves out, as some quantized copies do. The config's own
// names take precedence. K2 itself has no later markers, so those are added only if the template has <think>.
func completeKimiMarkers(listed map[int]addedToken, first int, config namedTokens, template string) map[int]addedToken {
	known, complete, named := maps.Clone(kimiCommonMarkers), map[int]addedToken{}, realNames(listed)
	switch {
	case named[K3MessageEnd], named[K3Open], slices.Contains(config.all(), K3MessageEnd), strings.Contains(template, K3MessageEnd):
		maps.Copy(known, kimiK3Markers)
	case strings.Contains(template, ThinkBegin):
		maps.Copy(known, kimiLaterMarkers)
		fallthrough
	default:
		maps.Copy(known, kimiK2Markers)
	}
	for id, token := range listed {
		if !named[token.Content] {
			token.Content = ""
		}
		complete[id] = token
	}
	for distance, token := range known {
		if complete[first+distance].Content == "" && !named[token.Content] {
			complete[first+distance] = token
		}
	}
	return complete
}

// addKimiMarker adds a marker whatever its flag says: <think> and the tool markers steer the model
// too, so a message must not produce them. The flag only decides whether decoding drops it.
func (t *Tokenizer) addKimiMarker(id int, listed addedToken) {
	marker := &addedToken{ID: id, Content: listed.Content, Special: true}
	if marker.Content == "" {
		marker.Content = fmt.Sprintf("<|reserved_token_%d|>", id)
		t.addToken(marker, marker.Content)
		t.Pieces[id].reserved = true
		return
	}
	// Turns end with <|im_end|> or <|end_of_msg|>, though the config names only [EOS].
	ends := marker.Content == kimiEOS || marker.Content == kimiTurnEnd || marker.Content == K3MessageEnd
	marker.decoded = !ends && !listed.Special && !slices.Contains(t.named.all(), TokenText(marker.Content))
	t.addToken(marker, marker.Content)
	if ends && !slices.Contains(t.EndTokens, id) {
		t.EndTokens = append(t.EndTokens, id)
	}
}

// checkKimiMarkers also finds a tiktoken.model that is cut short at the end of a line.
func checkKimiMarkers(listed map[int]addedToken, first int, eos TokenText) error {
	named := map[string]bool{"": true}
	for _, id := range slices.Sorted(maps.Keys(listed)) {
		name := listed[id].Content
		switch {
		case id < first || id >= first+kimiMarkerCount:
			return fmt.Errorf("the file is cut short or belongs to another model, since %s gives %q the id %d, "+
				"which is not among the %d ids after its %d ranks", files.Config, name, id, kimiMarkerCount, first)
		case name != "" && named[name]:
			return fmt.Errorf("%s gives two ids the name %q", files.Config, name)
		}
		named[name] = true
	}
	if !named[string(eos)] {
		return unknownEOS(eos)
	}
	return nil
}
