package tokenizer

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// spelling is the decoder section of tokenizer.json, reduced to what can be streamed: a rewrite
// of each token on its own, and the removal of one space from the start of the whole text.
type spelling struct {
	steps        []func(string) string
	byteLevel    bool
	dropsPrefix  bool
	earlierKinds []string
}

func newSpelling(file *tokenizerFile) (spelling, error) {
	var s spelling
	err := file.eachComponent("decoder", "decoders", func(stage component) error {
		err := s.add(stage)
		s.earlierKinds = append(s.earlierKinds, stage.kind)
		return err
	})
	if err == nil && len(s.earlierKinds) == 0 {
		err = errors.New("has no decoder")
	}
	return s, err
}

func (s *spelling) add(stage component) error {
	// After these stages tokens are no longer separate, so a rewrite could span two of them.
	fused := s.byteLevel || slices.Contains(s.earlierKinds, "Fuse")
	if stage.kind != "Fuse" && stage.kind != "Strip" && (fused || slices.Contains(s.earlierKinds, "ByteFallback")) {
		return Unsupported("%s after %s", stage.kind, s.earlierKinds[len(s.earlierKinds)-1])
	}
	switch stage.kind {
	case "ByteLevel":
		s.steps, s.byteLevel = append(s.steps, unspellBytes), true
		return stage.decode(&byteLevelOptions{})
	case "Replace":
		step, err := stage.replacer()
		s.steps = append(s.steps, step)
		return err
	case "Metaspace":
		m, err := decodeMetaspace(stage)
		s.steps = append(s.steps, func(token string) string { return strings.ReplaceAll(token, m.Replacement, " ") })
		s.dropsPrefix = m.PrependScheme != "never"
		return err
	case "ByteFallback":
		s.steps = append(s.steps, unspellFallbackByte)
		return stage.decode(&struct{}{})
	case "Fuse":
		return stage.decode(&struct{}{})
	case "Strip":
		var options struct {
			Content     string
			Start, Stop pyjson.Count
		}
		if err := stage.decode(&options); err != nil {
			return err
		}
		if !fused || s.dropsPrefix || options.Content != " " || options.Start != 1 || options.Stop != 0 {
			return Unsupported("Strip, other than of one leading space after Fuse")
		}
		s.dropsPrefix = true
		return nil
	}
	return Unsupported("%s", stage.kind)
}

// bytes returns what a token of the vocabulary stands for, which may be part of a character.
func (s spelling) bytes(token string) string {
	for _, step := range s.steps {
		token = step(token)
	}
	return token
}

// unspellFallbackByte turns a token such as <0x0A> into its byte.
func unspellFallbackByte(token string) string {
	if len(token) == len("<0x0A>") && strings.HasPrefix(token, "<0x") && strings.HasSuffix(token, ">") {
		if value, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return string([]byte{byte(value)})
		}
	}
	return token
}
