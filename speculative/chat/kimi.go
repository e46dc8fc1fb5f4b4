package chat

import (
	"fmt"
	"maps"
	"slices"
)

// kimiMarkerCount ids follow the ranks of tiktoken.model. Those without a name are reserved.
const kimiMarkerCount = 256

const (
	kimiEOS     = "[EOS]"
	kimiTurnEnd = "<|im_end|>"
	kimiMiddle  = "<|im_middle|>"
)

// kimiCommonMarkers are those that all versions since K2 have, by distance from the first marker.
var kimiCommonMarkers = map[int]addedToken{
	0:   {Content: "[BOS]", Special: true},
	1:   {Content: kimiEOS, Special: true},
	2:   {Content: kimiTurnEnd, Special: true},
	3:   {Content: "<|im_user|>", Special: true},
	4:   {Content: "<|im_assistant|>", Special: true},
	6:   {Content: "<|start_header_id|>", Special: true},
	7:   {Content: "<|end_header_id|>", Special: true},
	9:   {Content: "[EOT]", Special: true},
	10:  {Content: "<|im_system|>", Special: true},
	11:  {Content: "<|tool_calls_section_begin|>"},
	12:  {Content: "<|tool_calls_section_end|>"},
	13:  {Content: "<|tool_call_begin|>"},
	14:  {Content: "<|tool_call_argument_begin|>"},
	15:  {Content: "<|tool_call_end|>"},
	17:  {Content: kimiMiddle, Special: true},
	254: {Content: "[UNK]", Special: true},
	255: {Content: "[PAD]", Special: true},
}

// newKimiTokenizer builds Moonshot's tokenizer from the text of tiktoken.model.
func newKimiTokenizer(text string, config tokenizerConfig) (*Tokenizer, error) {
	if err := checkKimiConfig(config); err != nil {
		return nil, err
	}
	model, err := parseTiktoken(text)
	if err != nil {
		return nil, err
	}
	first := len(model.tokens)
	if len(config.AddedTokens) == 0 {
		if err := checkKimiVocabulary(model); err != nil {
			return nil, err
		}
		config.AddedTokens = map[int]addedToken{}
		for distance, token := range kimiCommonMarkers {
			config.AddedTokens[first+distance] = token
		}
	}
	if err := checkKimiMarkers(config, first); err != nil {
		return nil, err
	}

	t := &Tokenizer{chunks: kimiChunks, preTokenizer: preTokenizer{splitKimi}, model: model, named: config.namedTokens}
	t.pieces = make([]piece, 0, first+kimiMarkerCount)
	for id, token := range model.tokens {
		t.setPiece(id, piece{bytes: token})
	}
	for id := first; id < first+kimiMarkerCount; id++ {
		t.addKimiMarker(id, config.AddedTokens[id])
	}
	return t, nil
}

// addKimiMarker adds a marker whatever its flag says: <think> and the tool markers steer the model
// too, so a message must not produce them. The flag only decides whether decoding drops it.
func (t *Tokenizer) addKimiMarker(id int, listed addedToken) {
	marker := &addedToken{ID: id, Content: listed.Content, Special: true}
	if marker.Content == "" {
		marker.Content = fmt.Sprintf("<|reserved_token_%d|>", id)
		t.addToken(marker, marker.Content)
		t.pieces[id] = piece{} // stays compatible with a later version that names the id
		return
	}
	// Turns end with <|im_end|>, though the config names only [EOS].
	ends := marker.Content == kimiEOS || marker.Content == kimiTurnEnd
	marker.decoded = !ends && !listed.Special && !slices.Contains(t.named.all(), tokenText(marker.Content))
	t.addToken(marker, marker.Content)
	if ends && !slices.Contains(t.endTokens, id) {
		t.endTokens = append(t.endTokens, id)
	}
}

// checkKimiMarkers also finds a tiktoken.model that is cut short at the end of a line.
func checkKimiMarkers(config tokenizerConfig, first int) error {
	named := map[string]bool{"": true}
	for _, id := range slices.Sorted(maps.Keys(config.AddedTokens)) {
		name := config.AddedTokens[id].Content
		switch {
		case id < first || id >= first+kimiMarkerCount:
			return fmt.Errorf("is cut short or belongs to another model: %s gives %q the id %d, "+
				"which is not among the %d ids after its %d ranks", configFile, name, id, kimiMarkerCount, first)
		case name != "" && named[name]:
			return fmt.Errorf("%s gives two ids the name %q", configFile, name)
		}
		named[name] = true
	}
	if !named[string(config.EOS)] {
		return unknownEOS(config)
	}
	return nil
}
