package tokenizer

import (
	"slices"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// spelling is the decoder section of tokenizer.json, reduced to what can be streamed: a rewrite
// of each token on its own, and the removal of one space from the start of the whole text.
// The rewrite gives the bytes that a token stands for, which may be part of a character.
type spelling struct {
	rewrites
	dropsPrefix bool
	// kinds are those of the stages so far.
	kinds []string
}

func (s *spelling) has(kind string) bool { return slices.Contains(s.kinds, kind) }

func (s *spelling) add(stage component) error {
	// After these stages tokens are no longer separate, so a rewrite could span two of them.
	fused := s.has("ByteLevel") || s.has("Fuse")
	if stage.kind != "Fuse" && stage.kind != "Strip" && (fused || s.has("ByteFallback")) {
		return fault.Unsupported("%s after %s", stage.kind, s.kinds[len(s.kinds)-1])
	}
	s.kinds = append(s.kinds, stage.kind)
	switch stage.kind {
	case "ByteLevel":
		s.push(unspellBytes)
		return stage.decode(&byteLevelOptions{})
	case "Replace":
		return s.addReplace(stage)
	case "Metaspace":
		m, err := decodeMetaspace(stage)
		s.push(func(token string) string { return strings.ReplaceAll(token, m.Replacement, " ") })
		s.dropsPrefix = m.PrependScheme != "never"
		return err
	case "ByteFallback":
		s.push(unspellFallbackByte)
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
			return fault.Unsupported("Strip, other than of one leading space after Fuse")
		}
		s.dropsPrefix = true
		return nil
	}
	return fault.Unsupported("%s", stage.kind)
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
