package tokenizer

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
)

const noToken = -1

// bpe turns a word into tokens by byte-pair encoding.
type bpe struct {
	ids    map[string]int32
	merges map[[2]int32]merge
	// wholeWords takes a word that is in the vocabulary as one token, whatever the merges say.
	wholeWords bool
	// byteIDs spells a character that is not in the vocabulary. It is nil without byte_fallback.
	byteIDs     []int32
	unknown     int32
	fuseUnknown bool
}

func newBPE(file *tokenizerFile) (*bpe, error) {
	stage, err := newComponent(file.modelOptions)
	if err != nil {
		return nil, err
	}
	if stage.kind != "BPE" {
		return nil, fault.Unsupported("%s", stage.kind)
	}
	var options struct {
		Dropout      float64
		Unknown      string `json:"unk_token"`
		Prefix       string `json:"continuing_subword_prefix"`
		Suffix       string `json:"end_of_word_suffix"`
		FuseUnknown  bool   `json:"fuse_unk"`
		ByteFallback bool   `json:"byte_fallback"`
		IgnoreMerges bool   `json:"ignore_merges"`
	}
	switch err := stage.decode(&options); {
	case err != nil:
		return nil, err
	case options.Dropout != 0:
		return nil, fault.Unsupported("dropout")
	case options.Prefix != "":
		return nil, fault.Unsupported("continuing_subword_prefix")
	case options.Suffix != "":
		return nil, fault.Unsupported("end_of_word_suffix")
	case len(file.vocabulary) == 0:
		return nil, errors.New("vocab is empty")
	}

	b := &bpe{wholeWords: options.IgnoreMerges, unknown: noToken, fuseUnknown: options.FuseUnknown}
	b.ids = make(map[string]int32, len(file.vocabulary))
	for _, entry := range file.vocabulary {
		if err := checkID(entry.token, entry.id); err != nil {
			return nil, err
		}
		b.ids[entry.token] = int32(entry.id)
	}
	if options.Unknown != "" {
		if b.unknown = b.id(options.Unknown); b.unknown == noToken {
			return nil, fmt.Errorf("unk_token %q is not in vocab", options.Unknown)
		}
	}
	if options.ByteFallback {
		for value := range 256 {
			b.byteIDs = append(b.byteIDs, b.id(fmt.Sprintf("<0x%02X>", value)))
		}
	}
	return b, b.setMerges(file.merges)
}

func (b *bpe) id(token string) int32 {
	if id, ok := b.ids[token]; ok {
		return id
	}
	return noToken
}

func (b *bpe) setMerges(pairs [][2]string) error {
	b.merges = make(map[[2]int32]merge, len(pairs))
	for rank, pair := range pairs {
		left, right, joined := b.id(pair[0]), b.id(pair[1]), b.id(pair[0]+pair[1])
		if left == noToken || right == noToken || joined == noToken {
			return fmt.Errorf("merge %d, of %q and %q, uses a token that is not in vocab", rank, pair[0], pair[1])
		}
		b.merges[[2]int32{left, right}] = merge{int32(rank), joined}
	}
	return nil
}

// withhold keeps plain text from producing a token that is also a special marker. A single
// character stays, since it may have no other spelling.
func (b *bpe) withhold(token string) {
	id := b.id(token)
	if id == noToken || utf8.RuneCountInString(token) == 1 {
		return
	}
	for cut := range token {
		pair := [2]int32{b.id(token[:cut]), b.id(token[cut:])}
		if b.merges[pair].id == id {
			delete(b.merges, pair)
		}
	}
	// Merges that build on the token are now unreachable too.
	delete(b.ids, token)
}

func (b *bpe) encode(ids []int, word string, work *merger) []int {
	if b.wholeWords {
		if id := b.id(word); id != noToken {
			return append(ids, int(id))
		}
	}
	work.reset(utf8.RuneCountInString(word))
	afterUnknown := false
	for start, char := range word {
		if work.ctx.Err() != nil {
			return ids
		}
		text := word[start : start+utf8.RuneLen(char)]
		known := b.addCharacter(work, text)
		// With no unk_token, tokenizers drops what it cannot spell.
		if !known && b.unknown != noToken && (!afterUnknown || !b.fuseUnknown) {
			work.add(b.unknown)
		}
		afterUnknown = !known
	}
	return work.run(ids, b.join)
}

func (b *bpe) join(left, right int32) (merge, bool) {
	found, ok := b.merges[[2]int32{left, right}]
	return found, ok
}

// addCharacter reports whether the vocabulary could spell the character.
func (b *bpe) addCharacter(work *merger, char string) bool {
	if id := b.id(char); id != noToken {
		work.add(id)
		return true
	}
	for i := range len(char) {
		if b.byteIDs == nil || b.byteIDs[char[i]] == noToken {
			return false
		}
	}
	for i := range len(char) {
		work.add(b.byteIDs[char[i]])
	}
	return true
}
