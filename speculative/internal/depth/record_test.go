package depth_test

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

const recordedTokens, recordedDepth = 96, 16

func recordedQuestions() []string {
	return []string{
		"Explain to a child why the sea is salty, and why rivers are not.",
		"Write a Python function that merges two sorted lists, with a docstring and an example.",
		"Correct the spelling and repeat the whole text: The ferry leeves the harbour at seven each morning, and calls at three ilands before noon. " +
			"Passengers with bicycles shuld board first, and leave them on the lower deck. In winter the last crossing is often canceled, " +
			"so travelers who need to return on the same day are adviced to ask the crew before they go ashore. Tickets are sold on bord.",
		"A baker makes 14 trays of 12 rolls and sells all but 23. How many did she sell? Work it out step by step, then check the answer.",
	}
}

// TestRecord writes the traces in testdata, with the downloads and heads of the opt-in tests.
// Those whose names end in "busy" are copies from a run beside other programs.
func TestRecord(t *testing.T) {
	if os.Getenv("EAGLET_RECORD_TRACES") == "" {
		t.Skip("set EAGLET_RECORD_TRACES to record the traces again")
	}
	const large = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
	for _, setup := range []recording{
		{name: "model-bf16", model: large, small: true, sequences: 1, deepest: 16},
		{name: "model-int4", model: large, quantize: quant.Int4, small: true, sequences: 1, deepest: 16},
		{name: "batch", model: large, small: true, sequences: 4, deepest: 5},
		{name: "eagle", model: fixture.SmolLM2, head: true, sequences: 1, deepest: 16},
		{name: "suffix", model: fixture.SmolLM2, sequences: 1, deepest: 16},
		{name: "mixture", model: fixture.Granite, head: true, sequences: 1, deepest: 16},
	} {
		t.Run(setup.name, func(t *testing.T) {
			data, err := json.Marshal(setup.record(t))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join("testdata", setup.name+".json"), append(data, '\n'), 0o644))
		})
	}
}

// A recording drafts with SmolLM2-135M if small is set, with the model's EAGLE head if head is, and otherwise by suffix lookup.
type recording struct {
	name, model        string
	quantize           quant.Format
	small, head        bool
	sequences, deepest int
}

func (r recording) record(t *testing.T) trace {
	b, dir := fixture.CPU(t, cpu.Options{}), fixture.Download(t, engine.Resolve, r.model)
	model, err := target.Open(t.Context(), dir, target.Options{Backend: b, Quantize: r.quantize})
	require.NoError(t, err)
	defer func() { require.NoError(t, model.Close()) }()
	var d speculative.Draft
	var small *target.Model
	switch {
	case r.small:
		small, err = target.Open(t.Context(), fixture.Download(t, engine.Resolve, fixture.SmolLM2), target.Options{Backend: b, Quantize: quant.Int8, AsDraft: true})
		require.NoError(t, err)
		defer func() { require.NoError(t, small.Close()) }()
		d, err = draft.NewModel(small, draft.ModelOptions{})
	case r.head:
		d, err = draft.OpenEagle(t.Context(), fixture.TrainedHead(t, r.model), model, draft.EagleOptions{Backend: b, Quantize: quant.Int8})
	default:
		d, err = draft.NewSuffix(draft.SuffixOptions{})
	}
	require.NoError(t, err)

	recorded, random := trace{Sequences: r.sequences}, rand.New(rand.NewPCG(1, 2))
	for prompts := range slices.Chunk(encodeQuestions(t, dir), r.sequences) {
		rounds, outputs := timeRounds(t, model, &steeredDraft{Draft: d}, prompts, r.deepest, random)
		recorded.Rounds = append(recorded.Rounds, rounds...)
		for i, prompt := range prompts {
			if !r.small {
				recorded.Texts = append(recorded.Texts, chainsOf(t, model, d, prompt))
			} else if found := guessesOf(t, small, prompt, outputs[i]); r.name == "model-bf16" {
				recorded.Texts = append(recorded.Texts, found)
			} else {
				recorded.Texts = append(recorded.Texts, text{Offered: found.Offered, Accepted: found.Accepted})
			}
		}
	}
	return recorded
}

func encodeQuestions(t *testing.T, dir string) (prompts [][]int) {
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	template, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	for _, question := range recordedQuestions() {
		prompt, err := template.Encode([]chat.Message{{Role: "user", Content: question}}, chat.TemplateOptions{})
		require.NoError(t, err)
		prompts = append(prompts, prompt)
	}
	return prompts
}

// A steeredDraft proposes within a budget of its own, and notes what it proposed and how long that took.
type steeredDraft struct {
	speculative.Draft
	budget   int
	withhold bool // the proposals from the target
	chains   [][]int
	elapsed  time.Duration
}

func (s *steeredDraft) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	s.chains, s.elapsed = nil, 0
	none := make([]speculative.Proposal, len(queries))
	if s.budget == 0 {
		return none
	}
	steered := slices.Clone(queries)
	for i := range steered {
		steered[i].Budget = min(s.budget, queries[i].Budget)
	}
	start := clock.Now()
	proposals := s.Draft.Propose(ctx, steered)
	s.elapsed = clock.Since(start)
	for _, p := range proposals {
		s.chains = append(s.chains, slices.Clone(p.Tokens))
	}
	if s.withhold {
		return none
	}
	return proposals
}

// prefill starts a generation for each prompt, and runs them all to their first token.
func prefill(t *testing.T, model speculative.Target, d *steeredDraft, prompts ...[]int) (*speculative.Decoder, []*speculative.Generation) {
	decoder, err := speculative.NewDecoder(model, speculative.Options{Draft: d, DraftTokens: recordedDepth, PrefillChunk: 1024})
	require.NoError(t, err)
	var generations []*speculative.Generation
	for _, prompt := range prompts {
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: prompt, MaxTokens: 4 * recordedTokens})
		require.NoError(t, err)
		generations = append(generations, g)
	}
	decoder.Round(t.Context(), generations...)
	return decoder, generations
}

// outputOf closes the generation.
func outputOf(t *testing.T, g *speculative.Generation) (output []int) {
	require.NoError(t, g.Err())
	for _, token := range g.Tokens()[:recordedTokens] {
		output = append(output, token.ID)
	}
	require.NoError(t, g.Close())
	return output
}

// timeRounds decodes with random budgets, the small ones more often. Now and then it rests the draft, which must then catch up.
func timeRounds(t *testing.T, model speculative.Target, d *steeredDraft, prompts [][]int, deepest int, random *rand.Rand) (rounds []timedRound, outputs [][]int) {
	decoder, generations := prefill(t, model, d, prompts...)
	unfinished := func(g *speculative.Generation) bool { return !g.Done() && len(g.Tokens()) < recordedTokens }
	for backlog, rest := 0, 0; slices.ContainsFunc(generations, unfinished); rest-- {
		if rest <= 0 && random.IntN(16) == 0 {
			rest = 4 + random.IntN(12)
		}
		if d.budget = 0; rest <= 0 {
			d.budget = int(math.Pow(random.Float64(), 1.7) * float64(deepest+1))
		}
		start := clock.Now()
		decoder.Round(t.Context(), generations...)
		verifying := clock.Since(start) - d.elapsed
		rounds = append(rounds, timedRound{d.budget, len(slices.Concat(d.chains...)), backlog, int(d.elapsed.Microseconds()), int(verifying.Microseconds())})
		if backlog++; d.budget > 0 {
			backlog = 0
		}
	}
	for _, g := range generations {
		outputs = append(outputs, outputOf(t, g))
	}
	return rounds, outputs
}

// chainsOf asks the draft for a whole chain at every position of the output.
func chainsOf(t *testing.T, model speculative.Target, d speculative.Draft, prompt []int) (found text) {
	steered := &steeredDraft{Draft: d, budget: recordedDepth, withhold: true}
	decoder, generations := prefill(t, model, steered, prompt)
	chains := [][]int{nil} // the first token comes from the prompt's pass
	for len(chains) < recordedTokens {
		decoder.Round(t.Context(), generations...)
		chains = append(chains, steered.chains[0])
	}
	output := outputOf(t, generations[0])
	for i, chain := range chains {
		right := 0
		for right < min(len(chain), len(output)-i) && chain[right] == output[i+right] {
			right++
		}
		found.Offered, found.Accepted = append(found.Offered, len(chain)), append(found.Accepted, right)
	}
	return found
}

// guessesOf runs the small model once over the whole text, since its guess at a position depends on nothing else.
func guessesOf(t *testing.T, small speculative.Target, prompt, output []int) text {
	sequence, _, err := small.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt})
	require.NoError(t, err)
	defer func() { require.NoError(t, sequence.Close()) }()
	tokens := slices.Concat(prompt, output[:len(output)-1])
	result := small.Forward(t.Context(), []speculative.Step{{Sequence: sequence, Tokens: tokens, Parents: speculative.Chain(speculative.Root, len(tokens)), Outputs: len(output)}})[0]
	require.NoError(t, result.Err)

	found := text{Prompt: prompt, Output: output, Guesses: make([][6]int, len(output)), Offered: slices.Repeat([]int{recordedDepth}, len(output)), Accepted: make([]int, len(output))}
	logits, right := make([]float32, small.Info().Vocabulary), 0
	for i := len(output) - 1; i >= 0; i-- {
		require.NoError(t, result.Logits.Read(t.Context(), i, logits))
		ranked, total := speculative.Chain(0, len(logits)), 0.0
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
		for _, logit := range logits {
			total += math.Exp(float64(logit - logits[ranked[0]]))
		}
		for rank, token := range ranked[:3] {
			found.Guesses[i][2*rank], found.Guesses[i][2*rank+1] = token, int(math.Round(1000*math.Exp(float64(logits[token]-logits[ranked[0]]))/total))
		}
		if right++; ranked[0] != output[i] {
			right = 0
		}
		found.Accepted[i] = min(right, recordedDepth)
	}
	return found
}
