// Package tokenizer converts between text and token ids, as Hugging Face's tokenizer.json and Kimi's tiktoken.model
// define it. Package chat exports it.
package tokenizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/files"
)

// maxTokenID is far above any real vocabulary. It bounds what a damaged file can allocate.
const maxTokenID = 1<<21 - 1

// A Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct {
	// chunks cuts a text into parts that are encoded each on its own.
	chunks        func(text string) []string
	normalizer    normalizer
	preTokenizer  preTokenizer
	model         wordEncoder
	postProcessor postProcessor

	// Raw prompts may produce all added tokens; messages only the plain ones, which are not special.
	allAdded, plainAdded tokenFinder
	markers              []*addedToken
	named                namedTokens

	// Pieces and EndTokens, the ids that end an answer, do not change after loading.
	Pieces      Pieces
	EndTokens   []int
	longest     int // the bytes of the longest piece
	dropsPrefix bool
}

// A wordEncoder appends the tokens of one word to ids.
type wordEncoder interface {
	encode(ids []int, word string, work *merger) []int
}

// A Piece is what an id stands for. It is empty for an id without a token.
type Piece struct {
	Bytes string
	// Special is true of a token that decoding drops.
	Special bool
	// reserved marks a placeholder, which a later version of the tokenizer may replace.
	reserved bool
}

// Pieces is a vocabulary, by id.
type Pieces []Piece

// At returns the piece of any id.
func (p Pieces) At(id int) Piece {
	if id < 0 || id >= len(p) {
		return Piece{}
	}
	return p[id]
}

// Load reads the tokenizer of a checkpoint's folder, as chat.LoadTokenizer describes.
func Load(dir string) (*Tokenizer, error) {
	path, ranks := filepath.Join(dir, "tokenizer.json"), filepath.Join(dir, "tiktoken.model")
	if !files.Exists(path) && !files.Exists(ranks) {
		return nil, fault.Errorf(fs.ErrNotExist, "%s has no tokenizer.json or tiktoken.model", dir)
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	template, _, _ := files.ReadTemplate(dir) // its faults are for its own loader to report
	build := newTokenizer
	if files.Exists(ranks) && (!files.Exists(path) || describesKimi(config, template)) {
		path, build = ranks, newKimiTokenizer
	}
	text, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	t, err := build(text, config, template)
	if err != nil {
		return nil, fault.In(err, "%s", path)
	}
	return t, nil
}

func newTokenizer(text string, config tokenizerConfig, template string) (*Tokenizer, error) {
	file, err := parseTokenizerFile(text)
	if err != nil {
		return nil, err
	}
	model, err := newBPE(file)
	if err != nil {
		return nil, fault.In(err, "the model section")
	}
	t := &Tokenizer{chunks: oneChunk, model: model, named: config.namedTokens}
	var spelling spelling
	err = cmp.Or(
		file.eachComponent("normalizer", "normalizers", t.normalizer.add),
		file.eachComponent("pre_tokenizer", "pretokenizers", t.preTokenizer.add),
		file.eachComponent("post_processor", "processors", t.postProcessor.add),
		file.eachComponent("decoder", "decoders", spelling.add),
	)
	if err != nil {
		return nil, err
	}
	if len(spelling.kinds) == 0 {
		return nil, errors.New("there is no decoder")
	}
	listed, err := listAddedTokens(file, config)
	if err != nil {
		return nil, fault.In(err, "added_tokens")
	}

	t.dropsPrefix = spelling.dropsPrefix
	t.Pieces = make([]Piece, 0, len(file.vocabulary)+len(listed))
	for _, entry := range file.vocabulary {
		t.setPiece(entry.id, Piece{Bytes: spelling.apply(entry.token)})
	}
	if markers, first, ok := t.convertedKimiMarkers(file, model, listed, template); ok {
		err = t.addKimiMarkers(markers, first, template)
	} else {
		err = t.addListed(listed, config, spelling, model)
	}
	if err != nil {
		return nil, fault.In(err, "added_tokens")
	}
	for _, marker := range t.markers {
		model.withhold(marker.Content)
	}
	t.addHarmonyEnds()
	t.postProcessor.before = t.withToken(t.postProcessor.before, config.BOS, config.AddBOS)
	t.postProcessor.after = t.withToken(t.postProcessor.after, config.EOS, config.AddEOS)
	for _, id := range slices.Concat(t.postProcessor.before, t.postProcessor.after) {
		if id < 0 || id >= len(t.Pieces) {
			return nil, fmt.Errorf("the post_processor's id %d is not in the vocabulary", id)
		}
	}
	return t, nil
}

func oneChunk(text string) []string { return []string{text} }

func checkID(token string, id int) error {
	if id < 0 || id > maxTokenID {
		return fmt.Errorf("token %q has id %d, outside 0 to %d", token, id, maxTokenID)
	}
	return nil
}

func (t *Tokenizer) setPiece(id int, p Piece) {
	if missing := id + 1 - len(t.Pieces); missing > 0 {
		t.Pieces = append(t.Pieces, make([]Piece, missing)...)
	}
	t.Pieces[id], t.longest = p, max(t.longest, len(p.Bytes))
}

// addListed adds the added tokens of tokenizer.json, each with the bytes that it stands for.
func (t *Tokenizer) addListed(listed []addedToken, config tokenizerConfig, s spelling, model *bpe) error {
	added, err := collectAddedTokens(listed, config, model)
	byteLevel := s.has("ByteLevel")
	for _, token := range added {
		bytes := token.Content
		if token.Normalized && !token.Special {
			bytes = t.normalizer.apply(bytes) // what it matches, which may include a space
		}
		// A byte-level tokenizer writes the tokens it adds as plain text, not in its own alphabet.
		if !byteLevel || model.id(token.Content) != noToken {
			bytes = s.apply(bytes)
		}
		t.addToken(token, bytes)
	}
	return err
}

func (t *Tokenizer) addToken(token *addedToken, bytes string) {
	t.setPiece(token.ID, Piece{Bytes: bytes, Special: token.Special && !token.decoded})
	t.allAdded.insert(token, t.normalizer)
	if !token.Special {
		t.plainAdded.insert(token, t.normalizer)
		return
	}
	t.markers = append(t.markers, token)
	if token.Content == string(t.named.EOS) {
		t.EndTokens = append(t.EndTokens, token.ID)
	}
}

// Encode returns the ids of a raw prompt, in which markers become their tokens. Unless bare, it adds
// the tokens that go around a text. A maxTokens of 0 sets no limit.
func (t *Tokenizer) Encode(ctx context.Context, text string, bare bool, maxTokens int) ([]int, error) {
	if len(t.Pieces) == 0 {
		return nil, errors.New("the tokenizer did not come from LoadTokenizer")
	}
	if err := CheckUTF8(text); err != nil {
		return nil, fmt.Errorf("the prompt %w", err)
	}
	e := t.newEncoder(ctx, &t.allAdded, maxTokens)
	return t.surround(e, bare, func() error { return e.addText(text) })
}

// surround returns the ids that add gives e, between those that go around a text unless it is bare.
func (t *Tokenizer) surround(e *encoder, bare bool, add func() error) ([]int, error) {
	around := t.postProcessor
	if bare {
		around = postProcessor{}
	}
	e.ids = slices.Clone(around.before)
	if err := cmp.Or(add(), e.check(len(around.after))); err != nil {
		return nil, err
	}
	return append(e.ids, around.after...), nil
}

// CheckUTF8 returns an error for invalid UTF-8. Its message is a predicate, so the caller puts the text's name
// before it.
func CheckUTF8(text string) error {
	for at := 0; at < len(text); {
		char, size := utf8.DecodeRuneInString(text[at:])
		if char == utf8.RuneError && size == 1 {
			return fmt.Errorf("is not valid UTF-8 at byte %d", at)
		}
		at += size
	}
	return nil
}

// Compatible names the first id that stands for other bytes in the two tokenizers.
func (t *Tokenizer) Compatible(other *Tokenizer) error {
	for id := range min(len(t.Pieces), len(other.Pieces)) {
		ours, theirs := t.Pieces[id].Bytes, other.Pieces[id].Bytes
		if ours != theirs && ours != "" && theirs != "" && !t.Pieces[id].reserved && !other.Pieces[id].reserved {
			return fmt.Errorf("the tokenizers differ, since id %d is %q in one and %q in the other", id, ours, theirs)
		}
	}
	return nil
}

// MarkerID returns the token of a marker, if it has one.
func (t *Tokenizer) MarkerID(marker string) (id int, found bool) {
	i := slices.IndexFunc(t.markers, func(m *addedToken) bool { return m.Content == marker })
	if i < 0 {
		return 0, false
	}
	return t.markers[i].ID, true
}

// HasMarkers reports whether each of the markers has a token.
func (t *Tokenizer) HasMarkers(markers ...string) bool {
	return !slices.ContainsFunc(markers, func(marker string) bool {
		_, found := t.MarkerID(marker)
		return !found
	})
}

// NamedTokens returns the text of each token that the config names, by names such as bos_token.
func (t *Tokenizer) NamedTokens() map[string]TokenText { return t.named.variables() }
