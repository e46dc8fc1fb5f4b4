package openai_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func texts(r response) (all []string) {
	for _, c := range r.Choices {
		all = append(all, c.Text)
	}
	return all
}

func TestPromptForms(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for fields, want := range map[string][]string{
		`"prompt": "1 2"`:                                           {" 3 é 4"},
		`"prompt": [49, 32.0, 5e1]`:                                 {" 3 é 4"},
		`"prompt": ["1 2", "1 2 3"], "n": 2`:                        {" 3 é 4", " 3 é 4", " é 4", " é 4"},
		`"prompt": [[256, 49, 32, 50], [120]], "echo": true`:        {"[BOS]1 2 3 é 4", "x"},
		`"prompt": [49, 32, 50, 32, 51, 32, 195], "echo": true`:     {"1 2 3 é 4"},
		`"prompt": "1 2", "echo": true, "max_tokens": 0`:            {"1 2"},
		`"prompt": "1 2", "stop": "é", "logit_bias": {"256": -100}`: {" 3 "},
	} {
		require.Equal(t, want, texts(bothWays(t, h, completionsPath, fields)), fields)
	}
	usage := succeed(t, h, completionsPath, `"prompt": ["1 2", "1 2 3"], "n": 2`).Usage
	require.Equal(t, []int{3 + 5, 2*8 + 2*6}, []int{usage.Prompt, usage.Completion})
}

func TestOffsetsCountCharacters(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	l := bothWays(t, h, completionsPath, `"prompt": "é[BOS]1 2", "echo": true, "logprobs": 0`).Choices[0].Logprobs
	require.Equal(t, []string{`bytes:\xc3`, `bytes:\xa9`, "[BOS]", "1", " ", "2", " ", "3", " ", `bytes:\xc3`, `bytes:\xa9`, " ", "4", "[EOS]"}, l.Tokens)
	require.Equal(t, []int{0, 0, 1, 6, 7, 8, 9, 10, 11, 12, 12, 13, 14, 15}, l.Offsets)
	require.Equal(t, []int{0, 1, 2, 3, 3, 4, 5, 6}, bothWays(t, h, completionsPath, `"prompt": "1 2", "logprobs": 0`).Choices[0].Logprobs.Offsets)
}

func TestEchoScoresThePrompt(t *testing.T) {
	e, target := babbler(t, engine.Defaults{})
	h, text := openai.NewHandler(e, openai.Options{}), "the cat sat"
	prompt := fmt.Sprintf(`"prompt": %q`, text)
	ids := succeed(t, h, "/tokenize", prompt).Tokens
	r := bothWays(t, h, completionsPath, prompt, `"echo": true, "logprobs": 1, "max_tokens": 0`)
	c, l := r.Choices[0], r.Choices[0].Logprobs
	require.Equal(t, []any{text, "length", 0}, []any{c.Text, c.FinishReason, r.Usage.Completion})
	require.Len(t, l.Tokens, len(ids))
	require.Equal(t, "<s>", l.Tokens[0])
	require.Nil(t, l.Logprobs[0])
	require.Nil(t, l.Top[0])
	for i := 1; i < len(ids); i++ {
		logits, total := target.Logits(ids[:i]), 0.0
		for _, logit := range logits {
			total += math.Exp(float64(logit))
		}
		require.InDelta(t, float64(logits[ids[i]])-math.Log(total), *l.Logprobs[i], 1e-6)
		require.Equal(t, *l.Logprobs[i], l.Top[i][l.Tokens[i]])
		require.Len(t, l.Top[i], 2)
		// Neither BOS nor the space that the tokenizer puts before the text is in the echo.
		require.True(t, strings.HasPrefix(strings.TrimSpace(text[l.Offsets[i]:]), strings.TrimSpace(l.Tokens[i])), l)
	}
}

func TestSamplingFieldsAreLaidOverTheDefaults(t *testing.T) {
	defaults := speculative.Sampling{Temperature: 1.5, TopK: 60, TopP: 0.9, RepetitionPenalty: 1.01}
	e, _ := babbler(t, engine.Defaults{Sampling: defaults, MaxTokens: 120})
	h := openai.NewHandler(e, openai.Options{})
	direct := func(change func(*speculative.Sampling)) (text string) {
		sampling := defaults
		sampling.Seed = 7
		change(&sampling)
		for delta, err := range e.Generate(t.Context(), "cat", engine.Request{Sampling: &sampling}) {
			require.NoError(t, err)
			text += delta.Text
		}
		return text
	}
	unchanged := direct(func(*speculative.Sampling) {})
	require.Equal(t, []string{unchanged}, texts(succeed(t, h, completionsPath, `"prompt": "cat", "seed": 7`)))
	for field, change := range map[string]func(*speculative.Sampling){
		`"temperature": 0`:             func(s *speculative.Sampling) { s.Temperature = 0 },
		`"top_p": 0.5`:                 func(s *speculative.Sampling) { s.TopP = 0.5 },
		`"top_p": 0`:                   func(s *speculative.Sampling) { s.Temperature = 0 },
		`"top_k": -1`:                  func(s *speculative.Sampling) { s.TopK = 0 },
		`"top_k": 5.0`:                 func(s *speculative.Sampling) { s.TopK = 5 },
		`"min_p": 0.8`:                 func(s *speculative.Sampling) { s.MinP = 0.8 },
		`"repetition_penalty": 2`:      func(s *speculative.Sampling) { s.RepetitionPenalty = 2 },
		`"presence_penalty": -2`:       func(s *speculative.Sampling) { s.PresencePenalty = -2 },
		`"frequency_penalty": -2`:      func(s *speculative.Sampling) { s.FrequencyPenalty = -2 },
		`"logit_bias": {"70": 6}`:      func(s *speculative.Sampling) { s.Bias = map[int]float32{70: 6} },
		`"seed": -2`:                   func(s *speculative.Sampling) { s.Seed = math.MaxUint64 - 1 },
		`"seed": 18446744073709551615`: func(s *speculative.Sampling) { s.Seed = math.MaxUint64 },
		`"seed": 1e4`:                  func(s *speculative.Sampling) { s.Seed = 10000 },
	} {
		want := direct(change)
		require.NotEqual(t, unchanged, want, field)
		require.Equal(t, []string{want}, texts(succeed(t, h, completionsPath, `"prompt": "cat", "seed": 7`, field)), field)
	}
}

func TestEachChoiceHasItsOwnSeed(t *testing.T) {
	e, _ := babbler(t, engine.Defaults{Sampling: speculative.Sampling{Temperature: 1}})
	h := openai.NewHandler(e, openai.Options{})
	r := bothWays(t, h, completionsPath, `"prompt": ["dog", "cat"], "n": 2, "seed": 7`)
	require.Equal(t, 4*16, r.Usage.Completion)
	cats := texts(r)[2:]
	require.NotEqual(t, cats[0], cats[1])
	require.Equal(t, cats[:1], texts(succeed(t, h, completionsPath, `"prompt": "cat", "seed": 7`)))
	require.NotContains(t, cats, texts(succeed(t, h, completionsPath, `"prompt": "cat", "seed": 8`))[0])
	require.NotEqual(t, texts(succeed(t, h, completionsPath, `"prompt": "cat"`)), texts(succeed(t, h, completionsPath, `"prompt": "cat"`)))
}

func TestCacheSaltKeepsTenantsApart(t *testing.T) {
	e, err := engine.Open(t.Context(), fixture.Path("llama"), engine.Options{Threads: 1})
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Close()) }()
	h := openai.NewHandler(e, openai.Options{})
	cached := func(salt string) int {
		prompt := `"prompt": [` + strings.Repeat("5, ", 64) + "6]"
		return succeed(t, h, completionsPath, prompt, `"max_tokens": 1, "cache_salt": "`+salt+`"`).Usage.PromptDetails["cached_tokens"]
	}
	require.Equal(t, []int{0, 64, 0}, []int{cached("a"), cached("a"), cached("b")})
}

func TestAModelWithoutATokenizer(t *testing.T) {
	e, err := engine.New(new(spectest.Target), engine.Config{})
	require.NoError(t, err)
	h := openai.NewHandler(e, openai.Options{})
	tokens := bothWays(t, h, completionsPath, `"prompt": [1, 2], "echo": true, "logprobs": 0, "max_tokens": 1`).Choices[0].Logprobs.Tokens
	require.Regexp(t, `^token_id:1 token_id:2 token_id:\d+$`, strings.Join(tokens, " "))
	for _, request := range [][2]string{
		{chatPath, hello}, {completionsPath, `"prompt": "a"`}, {"/tokenize", hello}, {"/tokenize", `"prompt": "a"`}, {"/detokenize", `"tokens": [1]`},
	} {
		require.Contains(t, refused(t, post(h, request[0], request[1]), http.StatusBadRequest).Message, "no tokenizer")
	}
}
