package grammar_test

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
)

// A disagreement is a token that only one engine allows after a text.
type disagreement struct {
	before, token string
	ours          bool
}

// compare reports each disagreement along the outputs, and counts the masks that it compared.
func (p peer) compare(t *testing.T, g *grammar.Grammar, request peerRequest, report func(disagreement)) (masks int) {
	request.Masks = true
	for i, theirs := range p.ask(t, request).Masks {
		m, text := p.mask(t, g), ""
		for j, token := range request.Outputs[i][:len(theirs)] {
			ours, err := m.Allowed()
			require.NoError(t, err)
			for k, word := range ours {
				for differ := word ^ binary.LittleEndian.Uint64(theirs[j][8*k:]); differ != 0; differ &= differ - 1 {
					bit := bits.TrailingZeros64(differ)
					report(disagreement{text, string(p.TokenBytes(64*k + bit)), word>>bit&1 != 0})
				}
			}
			if masks, text = masks+1, text+string(p.TokenBytes(token)); !m.Accept(token) {
				break
			}
		}
	}
	return masks
}

func TestMasksOfPatternsAreThoseOfLlguidance(t *testing.T) {
	p, random := startPeer(t), rand.New(rand.NewPCG(13, 14))
	for _, pattern := range []string{
		`[0-9]{3}-[0-9]{2,4}`, `[α-ω]{2}[^\x00-\x7f]😀?`, `[^<]{0,25}`, `[a-z]{1,20}@[a-zA-Z ]{2,30}`, `(a|ab)(c|bcd)(d*)`,
		`([A-Z][a-z]+ ){2,5}said: "[^"<\n]+"`, `[^<]*(the|é)[^<]{3}`,
	} {
		g, request := must(grammar.Regexp(pattern)), peerRequest{Pattern: pattern}
		for range 5 {
			tokens, _ := p.wander(t, p.mask(t, g), random, 12, nil)
			request.Outputs = append(request.Outputs, append(tokens, p.EndTokens()[0]))
		}
		assert.Greater(t, p.compare(t, g, request, func(d disagreement) { t.Fatalf("%s: %+v", pattern, d) }), 10, pattern)
	}
}

// A place is where in JSON a text ends.
type place int

const (
	inGap place = iota
	inNumber
	inString
	inEscape
)

func placeOf(text string) (at place) {
	for _, b := range []byte(text) {
		switch {
		case at == inEscape:
			at = inString
		case at == inString && b == '\\':
			at = inEscape
		case at == inString && b == '"':
			at = inGap
		case at == inString || b == '"':
			at = inString
		case b == '-' || '0' <= b && b <= '9' || at == inNumber && strings.IndexByte(".eE+", b) >= 0:
			at = inNumber
		default:
			at = inGap
		}
	}
	return at
}

var openEscape = regexp.MustCompile(`\\(u[0-9a-fA-F]{0,3})?$`)

// explain names the stated difference that a disagreement comes from, if any. The function counts
// the bytes of a text that we take there.
func (p peer) explain(d disagreement, take func(text string) int) string {
	if text := d.before + d.token; d.ours {
		_, isMarker := p.MarkerID(d.token)
		switch {
		case isMarker:
			return "we take added tokens as text"
		case strings.Contains(d.token, `\/`) || strings.Contains(d.token, `\u`) || placeOf(text) == inEscape || openEscape.MatchString(d.before):
			return "we take more escapes"
		case strings.Contains(d.token, "\x7f"):
			return "we take U+007F in strings"
		case placeOf(text) == inNumber && (strings.ContainsAny(d.token, "eE") || take(d.token+"e-") == len(d.token)+2 || take(d.token+".9e-") == len(d.token)+4):
			return "we take exponents in numbers with bounds"
		}
		return ""
	}
	taken := take(d.token)
	if taken == len(d.token) {
		return ""
	}
	switch at, refused := placeOf(d.before+d.token[:taken]), d.token[taken]; {
	case at <= inNumber && strings.IndexByte(" \t\r\n", refused) >= 0:
		return "we take less white space"
	case at == inGap && (refused == ',' || refused == ':') && strings.TrimRight(d.before+d.token[:taken], " \t\n") != d.before+d.token[:taken]:
		return "we take less white space"
	case at == inNumber && strings.IndexByte("eE.0123456789", refused) >= 0:
		return "we spell numbers in fewer ways"
	}
	return ""
}

// The engines read formats, and these classes of patterns, by different rules.
var readDifferently = regexp.MustCompile(`"format"|\\\\[dDsSwW]`)

func TestMasksOfSchemasAreThoseOfLlguidanceButForStatedDifferences(t *testing.T) {
	p, bytes := startPeer(t), grammar.NewVocabulary(bytewise{}, []int{256})
	masks, counts := 0, map[string]int{}
	for i, request := range p.sample(t) {
		g, err := grammar.Schema([]byte(request.Schema))
		if err != nil || readDifferently.MatchString(request.Schema) {
			continue
		}
		request.Outputs = request.Outputs[:min(1, len(request.Outputs))]
		m, err := bytes.NewMask(g)
		require.NoError(t, err)
		accept := func(text string) (taken int) {
			for taken < len(text) && m.Accept(int(text[taken])) {
				taken++
			}
			return taken
		}
		accepted, reported := 0, 0
		masks += p.compare(t, g, request, func(d disagreement) {
			accepted += accept(d.before[accepted:])
			reason := p.explain(d, func(text string) int {
				taken := accept(text)
				m.Rewind(taken)
				return taken
			})
			if counts[reason]++; reason == "" && reported < 3 {
				reported++
				t.Errorf("line %d: %q after …%q; we allow it: %v", i+1, d.token, d.before[max(len(d.before)-40, 0):], d.ours)
			}
		})
	}
	t.Log(masks, "masks differ in these tokens:", counts)
	assert.Greater(t, masks, 5000)
}
