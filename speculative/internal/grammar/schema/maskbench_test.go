package schema_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

type sample struct {
	Name   string
	Schema json.RawMessage
	Tests  []struct {
		Valid bool
		Data  json.RawMessage
	}
}

func readSamples(t testing.TB) (samples []sample) {
	data, err := os.ReadFile(filepath.Join(chattest.PublishedData(t), "schemas", "maskbench-300.jsonl"))
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var s sample
		require.NoError(t, json.Unmarshal(line, &s))
		samples = append(samples, s)
	}
	return samples
}

func kimi(t testing.TB) *speller {
	tokenizer, err := chat.LoadTokenizer(chattest.PublishedKimi(t))
	require.NoError(t, err)
	return newSpeller(tokenizer, tokenizer.EndTokens()[0])
}

var (
	jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"|[,:]`)
	jsonEscape = regexp.MustCompile(`(\\u(00[2-9a-f]|0[1-9a-f].|[1-9a-f]..).)+|\\.`)
)

// layouts spells a compact value as Python's json.dumps does with ensure_ascii=False: by default,
// compactly, and indented.
func layouts(t testing.TB, data []byte) []string {
	compact := jsonEscape.ReplaceAllStringFunc(string(data), func(escapes string) string {
		if len(escapes) > 2 {
			require.NoError(t, json.Unmarshal([]byte(`"`+escapes+`"`), &escapes))
		}
		return escapes
	})
	spaced := jsonString.ReplaceAllStringFunc(compact, func(token string) string {
		if len(token) == 1 {
			return token + " "
		}
		return token
	})
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(compact), "", "  "))
	return []string{spaced, compact, indented.String()}
}

// A few valid instances have their members out of the schema's order. Those schemas do not pass, and
// the order must be the only reason.
func TestMaskBench(t *testing.T) {
	samples, s := readSamples(t), kimi(t)
	var passed, refused, misordered int
	for _, sample := range samples {
		g, err := grammar.Schema(sample.Schema)
		if err != nil {
			refused++
			t.Logf("%s: %v", sample.Name, err)
			assert.True(t, errors.Is(err, errors.ErrUnsupported) && strings.Contains(err.Error(), "#/"), "%s: %v", sample.Name, err)
			continue
		}
		m, pass := s.mask(t, g), true
		for j, test := range sample.Tests {
			for _, text := range layouts(t, test.Data) {
				if taken := s.takesByMasks(t, m, text); !test.Valid {
					assert.False(t, taken, "%s: invalid instance %d", sample.Name, j)
				} else if !taken {
					pass = false
					assert.True(t, s.takesInSomeOrder(m, layouts(t, test.Data)[1]), "%s: valid instance %d", sample.Name, j)
				}
			}
		}
		if pass {
			passed++
		} else {
			misordered++
			t.Logf("%s: an instance is out of order", sample.Name)
		}
	}
	t.Logf("%d pass, %d are refused, and %d have an instance out of order", passed, refused, misordered)
	assert.GreaterOrEqual(t, passed, 285)
}

// Half of the walks begin with a part of a valid instance, which takes them deep into the schema.
func TestWalksOverMaskBenchAreValid(t *testing.T) {
	samples, s := readSamples(t), kimi(t)
	random := rand.New(rand.NewPCG(1, 2))
	var walks, ended int
	for _, sample := range samples {
		g, err := grammar.Schema(sample.Schema)
		if err != nil {
			continue
		}
		m, validate := s.mask(t, g), validator(t, sample.Schema)
		var valid []int
		for _, test := range sample.Tests {
			if text := layouts(t, test.Data)[0]; test.Valid && s.takes(t, m, text) {
				valid, _ = s.EncodeBare(text)
			}
		}
		for walk := range 10 {
			walks++
			if text, ok := s.walk(t, m, random, valid[:walk%2*random.IntN(len(valid)+1)]); ok {
				ended++
				assert.NoError(t, validate(text), "%s: %s", sample.Name, text)
			}
		}
	}
	t.Logf("%d of %d walks ended", ended, walks)
	assert.Greater(t, ended, walks*9/10)
}

// BenchmarkSchema gives percentiles, over the schemas that compile, of each one's median time.
func BenchmarkSchema(b *testing.B) {
	samples := readSamples(b)
	times := make([][]time.Duration, len(samples))
	for b.Loop() {
		for i, sample := range samples {
			start := time.Now()
			if _, err := grammar.Schema(sample.Schema); err == nil {
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	var medians []time.Duration
	for _, each := range times {
		if slices.Sort(each); len(each) > 0 {
			medians = append(medians, each[len(each)/2])
		}
	}
	slices.Sort(medians)
	b.ReportMetric(float64(medians[len(medians)/2].Microseconds()), "p50-µs")
	b.ReportMetric(float64(medians[len(medians)*99/100].Microseconds()), "p99-µs")
	b.ReportMetric(float64(medians[len(medians)-1].Microseconds()), "max-µs")
}
