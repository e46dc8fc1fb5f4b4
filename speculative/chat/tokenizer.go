package chat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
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
	endTokens            []int

	pieces      []piece // by id
	longest     int     // the bytes of the longest piece
	dropsPrefix bool
}

// A wordEncoder appends the tokens of one word to ids.
type wordEncoder interface {
	encode(ids []int, word string, work *merger) []int
}

// piece is what an id stands for. It is empty for an id without a token.
type piece struct {
	bytes   string
	special bool
	// reserved marks a placeholder, which a later version of the tokenizer may replace.
	reserved bool
}

// LoadTokenizer reads tokenizer.json or Kimi's tiktoken.model from a checkpoint's folder, with
// tokenizer_config.json and special_tokens_map.json where they exist. Of the two it prefers
// tokenizer.json, unless tokenizer_config.json describes Kimi's tokenizer.
//
// The error wraps [io/fs.ErrNotExist] when there is neither, and [errors.ErrUnsupported] for a
// stage that is not implemented or another family's tiktoken.model.
func LoadTokenizer(dir string) (*Tokenizer, error) {
	path, ranks := filepath.Join(dir, "tokenizer.json"), filepath.Join(dir, "tiktoken.model")
	if !exists(path) && !exists(ranks) {
		return nil, fmt.Errorf("chat: %s has no tokenizer.json or tiktoken.model: %w", dir, fs.ErrNotExist)
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	template, _, _ := readTemplate(dir) // its faults are for LoadTemplate to report
	build := newTokenizer
	if exists(ranks) && (!exists(path) || describesKimi(config, template)) {
		path, build = ranks, newKimiTokenizer
	}
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	t, err := build(text, config, template)
	if err != nil {
		return nil, fmt.Errorf("chat: %s: %w", path, err)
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
		return nil, fmt.Errorf("model: %w", err)
	}
	t := &Tokenizer{chunks: oneChunk, model: model, named: config.namedTokens}
	if t.normalizer, err = newNormalizer(file); err != nil {
		return nil, err
	}
	if t.preTokenizer, err = newPreTokenizer(file); err != nil {
		return nil, err
	}
	if t.postProcessor, err = newPostProcessor(file); err != nil {
		return nil, err
	}
	spelling, err := newSpelling(file)
	if err != nil {
		return nil, err
	}
	listed, err := listAddedTokens(file, config)
	if err != nil {
		return nil, fmt.Errorf("added_tokens: %w", err)
	}

	t.dropsPrefix = spelling.dropsPrefix
	t.pieces = make([]piece, 0, len(file.vocabulary)+len(listed))
	for _, entry := range file.vocabulary {
		t.setPiece(entry.id, piece{bytes: spelling.bytes(entry.token)})
	}
	if markers, first, ok := convertedKimiMarkers(file, model, listed, template); ok {
		err = t.addKimiMarkers(markers, first, template)
	} else {
		err = t.addListed(listed, config, spelling, model)
	}
	if err != nil {
		return nil, fmt.Errorf("added_tokens: %w", err)
	}
	for _, marker := range t.markers {
		model.withhold(marker.Content)
	}
	t.postProcessor.before = t.withToken(t.postProcessor.before, config.BOS, config.AddBOS)
	t.postProcessor.after = t.withToken(t.postProcessor.after, config.EOS, config.AddEOS)
	for _, id := range slices.Concat(t.postProcessor.before, t.postProcessor.after) {
		if id < 0 || id >= t.Vocabulary() {
			return nil, fmt.Errorf("post_processor: id %d is not in the vocabulary", id)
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

func (t *Tokenizer) setPiece(id int, p piece) {
	if missing := id + 1 - len(t.pieces); missing > 0 {
		t.pieces = append(t.pieces, make([]piece, missing)...)
	}
	t.pieces[id], t.longest = p, max(t.longest, len(p.bytes))
}

func (t *Tokenizer) addListed(listed []addedToken, config tokenizerConfig, s spelling, model *bpe) error {
	added, err := collectAddedTokens(listed, config, model)
	for _, token := range added {
		t.addToken(token, t.spellAdded(token, s, model))
	}
	return err
}

// spellAdded returns the bytes that an added token of tokenizer.json stands for.
func (t *Tokenizer) spellAdded(token *addedToken, s spelling, model *bpe) string {
	bytes := token.Content
	if token.Normalized && !token.Special {
		bytes = t.normalizer.apply(bytes) // what it matches, which may include a space
	}
	// A byte-level tokenizer writes the tokens it adds as plain text, not in its own alphabet.
	if !s.byteLevel || model.id(token.Content) != noToken {
		bytes = s.bytes(bytes)
	}
	return bytes
}

func (t *Tokenizer) addToken(token *addedToken, bytes string) {
	t.setPiece(token.ID, piece{bytes: bytes, special: token.Special && !token.decoded})
	t.allAdded.insert(token, t.normalizer)
	if !token.Special {
		t.plainAdded.insert(token, t.normalizer)
		return
	}
	t.markers = append(t.markers, token)
	if token.Content == string(t.named.EOS) {
		t.endTokens = append(t.endTokens, token.ID)
	}
}

// ErrTooLong reports a prompt that is past a limit on its size.
var ErrTooLong = pyjinja.ErrTooLong

// Encode returns the ids of a raw prompt. Special markers in it become their tokens, and the
// tokens that the tokenizer's files put around a text, such as BOS, are added.
func (t *Tokenizer) Encode(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{})
}

// EncodeBare is [Tokenizer.Encode] without the tokens around the text.
func (t *Tokenizer) EncodeBare(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{Bare: true})
}

// EncodeOptions configures [Tokenizer.EncodeContext].
type EncodeOptions struct {
	// Bare leaves out the tokens around the text.
	Bare bool
	// MaxTokens, if set, gives [ErrTooLong] as soon as the prompt is known to have more.
	MaxTokens int
}

// EncodeContext is [Tokenizer.Encode] for text that may be very long. It stops when ctx ends.
func (t *Tokenizer) EncodeContext(ctx context.Context, text string, opts EncodeOptions) ([]int, error) {
	if t == nil || len(t.pieces) == 0 {
		return nil, errors.New("chat: the tokenizer did not come from LoadTokenizer")
	}
	if err := checkUTF8(text); err != nil {
		return nil, fmt.Errorf("chat: the prompt %w", err)
	}
	around := t.postProcessor
	if opts.Bare {
		around = postProcessor{}
	}
	e := t.newEncoder(ctx, &t.allAdded, opts.MaxTokens)
	e.ids = slices.Clone(around.before)
	if err := cmp.Or(e.addText(text), e.check(len(around.after))); err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	return append(e.ids, around.after...), nil
}

func checkUTF8(text string) error {
	for at := 0; at < len(text); {
		char, size := utf8.DecodeRuneInString(text[at:])
		if char == utf8.RuneError && size == 1 {
			return fmt.Errorf("is not valid UTF-8 at byte %d", at)
		}
		at += size
	}
	return nil
}

// Vocabulary returns the highest id plus one. A model's may be padded beyond it.
func (t *Tokenizer) Vocabulary() int { return len(t.pieces) }

// EndTokens returns the id of the eos_token that tokenizer_config.json names, if any. Kimi's
// tokenizer also has <|im_end|>.
func (t *Tokenizer) EndTokens() []int { return slices.Clone(t.endTokens) }

// Compatible returns nil when every id that both tokenizers have stands for the same bytes, so
// that one's model can draft for the other's. Otherwise it names the first id that differs.
func (t *Tokenizer) Compatible(other *Tokenizer) error {
	for id := range min(t.Vocabulary(), other.Vocabulary()) {
		ours, theirs := t.pieces[id].bytes, other.pieces[id].bytes
		if ours != theirs && ours != "" && theirs != "" && !t.pieces[id].reserved && !other.pieces[id].reserved {
			return fmt.Errorf("chat: the tokenizers differ: id %d is %q in one and %q in the other", id, ours, theirs)
		}
	}
	return nil
}
