package target_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

var (
	ruledSamplings = []speculative.Sampling{
		{}, {Temperature: 1.5}, {Temperature: 2, TopK: 5}, {Temperature: 1.5, TopP: 0.6}, {Temperature: 1.5, MinP: 0.2},
		{Temperature: 2, TopK: 30, TopP: 0.8, MinP: 0.1},
	}
	hostSamplings = []speculative.Sampling{{Temperature: 1, RepetitionPenalty: 1.5}, {Bias: map[int]float32{7: 3, 9: 3}}}
)

func requestsWith(samplings ...speculative.Sampling) (requests []speculative.Request) {
	for i, sampling := range samplings {
		sampling.Seed = uint64(i)
		requests = append(requests, speculative.Request{Prompt: speculative.Chain(5, 3+i), Sampling: sampling, MaxTokens: 24})
	}
	return requests
}

// A trace is what a batch emitted, and what its draft proposed.
type trace struct {
	tokens   [][]speculative.Token
	proposed [][]int
}

type tracedDraft struct {
	speculative.Draft
	trace *trace
}

func (d tracedDraft) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := d.Draft.Propose(ctx, queries)
	for _, p := range proposals {
		d.trace.proposed = append(d.trace.proposed, slices.Clone(p.Tokens))
	}
	return proposals
}

func startAll(t *testing.T, m speculative.Target, opts speculative.Options, requests ...speculative.Request) (*speculative.Decoder, []*speculative.Generation) {
	decoder, err := speculative.NewDecoder(m, opts)
	require.NoError(t, err)
	generations := make([]*speculative.Generation, len(requests))
	for i, request := range requests {
		generations[i], err = decoder.Start(t.Context(), request)
		require.NoError(t, err)
	}
	return decoder, generations
}

func traceOf(t *testing.T, m speculative.Target, opts speculative.Options, requests []speculative.Request) (tr trace) {
	if opts.Draft != nil {
		opts.Draft = tracedDraft{opts.Draft, &tr}
	}
	decoder, generations := startAll(t, m, opts, requests...)
	for _, g := range generations {
		for !g.Done() {
			decoder.Round(t.Context(), generations...)
		}
		require.NoError(t, g.Err())
		tr.tokens = append(tr.tokens, g.Tokens())
	}
	return tr
}

// A pairing opens a target and its draft on a backend.
type pairing func(b backend.Backend) (*target.Model, speculative.Options)

func withHead(t *testing.T, dir string) pairing {
	return withHeadFor(t, fixture.JSON[struct{ Target string }](t, filepath.Join(dir, "expected.json")).Target, dir)
}

func withHeadFor(t *testing.T, name, dir string) pairing {
	return func(b backend.Backend) (*target.Model, speculative.Options) {
		m := open(t, fixture.Path(name), target.Options{Backend: b})
		head, err := draft.OpenEagle(t.Context(), dir, m, draft.EagleOptions{Backend: b})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, head.Close()) })
		return m, speculative.Options{Draft: head, DraftTokens: 3}
	}
}

func withModel(t *testing.T, dir, smallDir string) pairing {
	return func(b backend.Backend) (*target.Model, speculative.Options) {
		m := open(t, dir, target.Options{Backend: b})
		small, err := draft.NewModel(open(t, smallDir, target.Options{Backend: b, Quantize: quant.Int4}), draft.ModelOptions{Vocabulary: m.Info().Vocabulary})
		require.NoError(t, err)
		return m, speculative.Options{Draft: small, DraftTokens: 3}
	}
}

// narrowLlama has only the first tokens of the llama fixture.
func narrowLlama(t *testing.T, vocabulary int) string {
	dir := fixture.Copy(t, "llama")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"vocab_size": vocabulary})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		table := ts["model.embed_tokens.weight"]
		table.Data, table.Shape = table.Data[:len(table.Data)/table.Shape[0]*vocabulary], []int{vocabulary, table.Shape[1]}
		ts["model.embed_tokens.weight"] = table
	})
	return dir
}

func TestDevicePicksAreTheHosts(t *testing.T) {
	llama, scaled := fixture.Path("llama"), fixture.Copy(t, "eagle31-mla")
	fixture.EditJSON(t, scaled, "config.json", map[string]any{"logit_scale": 0.25})
	for name, pair := range map[string]pairing{
		"no draft": func(b backend.Backend) (*target.Model, speculative.Options) {
			return open(t, fixture.Path("kimi"), target.Options{Backend: b}), speculative.Options{PrefillChunk: 4}
		},
		"trees": func(b backend.Backend) (*target.Model, speculative.Options) {
			script := spectest.Script{Branch: true, Spoil: func(position int) bool { return position%4 == 0 }}
			requests := requestsWith(ruledSamplings...)
			for i, output := range fixture.Decode(t, open(t, llama, target.Options{}), speculative.Options{}, requests...) {
				script.Texts = append(script.Texts, slices.Concat(requests[i].Prompt, output.Tokens))
			}
			return open(t, llama, target.Options{Backend: b}), speculative.Options{Draft: script, DraftTokens: 7}
		},
		"a head with d2t":       withHead(t, fixture.Path("eagle3-llama")),
		"a head with a scale":   withHead(t, scaled),
		"a model":               withModel(t, llama, llama),
		"a model with less pad": withModel(t, llama, narrowLlama(t, 100)),
	} {
		t.Run(name, func(t *testing.T) {
			b := newPicker(t)
			m, opts := pair(b)
			host, hostOpts := pair(fixture.CPU(t, cpu.Options{Threads: 1}))

			b.reset()
			requests := requestsWith(ruledSamplings...)
			require.Equal(t, traceOf(t, host, hostOpts, requests), traceOf(t, m, opts, requests))
			require.Zero(t, b.rowsRead)
			require.Equal(t, b.plans, b.waits, "one wait for each pass")

			requests = requestsWith(slices.Concat(hostSamplings, ruledSamplings[1:3], hostSamplings)...)
			requests[2].TopLogprobs = 2
			require.Equal(t, traceOf(t, host, hostOpts, requests), traceOf(t, m, opts, requests))

			b.reset()
			opts.Verifier, hostOpts.Verifier = speculative.Rejection{}, speculative.Rejection{}
			require.Equal(t, traceOf(t, host, hostOpts, requests), traceOf(t, m, opts, requests))
			if _, ok := opts.Draft.(*draft.Model); ok {
				require.Equal(t, len(requests), b.picks, "only to show that each prompt is finite")
			} else {
				require.Zero(t, b.picks)
			}
		})
	}
}

func TestNeighboursDoNotMoveAPickToTheHost(t *testing.T) {
	b := newPicker(t)
	m, opts := withHead(t, fixture.Path("eagle3-llama"))(b)
	rowsRead := func(requests []speculative.Request) int {
		b.reset()
		traceOf(t, m, opts, requests)
		return b.rowsRead
	}
	mixed := requestsWith(hostSamplings[0], ruledSamplings[1])
	require.Positive(t, rowsRead(mixed[:1]))
	require.Equal(t, rowsRead(mixed[:1]), rowsRead(mixed))
}

func TestADraftsPaddingIsNeverProposed(t *testing.T) {
	pair, b := withModel(t, narrowLlama(t, 100), fixture.Path("llama")), newPicker(t)
	m, opts := pair(b)
	host, hostOpts := pair(fixture.CPU(t, cpu.Options{Threads: 1}))
	requests := requestsWith(ruledSamplings[:2]...) // a filter would count the padding too
	require.Equal(t, traceOf(t, host, hostOpts, requests), traceOf(t, m, opts, requests))
	require.Positive(t, b.rowsRead)
}

func TestAPickingTargetConforms(t *testing.T) {
	b := newPicker(t)
	m, opts := withHead(t, fixture.Path("eagle3-llama"))(b)
	require.NoError(t, spectest.CheckTarget(t.Context(), m))
	require.Positive(t, b.picks)
	require.NoError(t, spectest.CheckDraft(t.Context(), opts.Draft, m))
}

// A device can replay a round as a graph only if it repeats its use of memory.
func TestRoundsRepeatThemselves(t *testing.T) {
	b := newPicker(t)
	m := open(t, fixture.Path("kimi"), target.Options{Backend: b})
	head, err := draft.OpenEagle(t.Context(), fixture.Path("kimi-eagle31"), m, draft.EagleOptions{Backend: b})
	require.NoError(t, err)
	defer func() { require.NoError(t, head.Close()) }()
	decoder, generations := startAll(t, m, speculative.Options{Draft: head, DraftTokens: 3}, requestsWith(ruledSamplings[1])...)
	g, repeats := generations[0], 0
	byBacklog := make(map[int][]string)
	for emitted := 0; len(g.Tokens()) < 16; {
		backlog := len(g.Tokens()) - emitted
		emitted = len(g.Tokens())
		b.reset()
		decoder.Round(t.Context(), g)
		require.NoError(t, g.Err())
		if earlier := byBacklog[backlog]; earlier != nil {
			require.Equal(t, earlier, b.memory)
			repeats++
		} else if g.Stats().Rounds > 1 {
			byBacklog[backlog] = b.memory
		}
	}
	require.Greater(t, repeats, 3)
}

func TestFaultsSurviveDevicePicks(t *testing.T) {
	failure := func(ctx context.Context, m *target.Model, opts speculative.Options) error {
		decoder, generations := startAll(t, m, opts, speculative.Request{Prompt: []int{5, 6}, MaxTokens: 9})
		for !generations[0].Done() {
			decoder.Round(ctx, generations...)
		}
		return generations[0].Err()
	}
	spoilt, head := fixture.Copy(t, "llama"), fixture.Copy(t, "eagle31-mla")
	fixture.EditTensors(t, spoilt, func(ts fixture.Tensors) { ts.SpoilBF16("model.norm.weight", 3) })
	fixture.EditTensors(t, head, func(ts fixture.Tensors) { ts.SpoilBF16("fc.weight", 3) })
	for _, pair := range []pairing{withModel(t, spoilt, fixture.Path("llama")), withModel(t, fixture.Path("llama"), spoilt), withHead(t, head)} {
		m, opts := pair(newPicker(t))
		err := failure(t.Context(), m, opts)
		require.ErrorIs(t, err, speculative.ErrNotFinite)
		require.ErrorContains(t, err, "logit 0 is NaN")
	}

	if runtime.GOOS != "windows" { // where a mapped file cannot be cut
		dir := fixture.Copy(t, "llama")
		m, path := open(t, dir, target.Options{Backend: newPicker(t)}), filepath.Join(dir, "model.safetensors")
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(path, info.Size()-1))
		require.ErrorIs(t, failure(t.Context(), m, speculative.Options{}), safetensors.ErrTruncated)
	}
}

func TestBadPickRulesAndCancellation(t *testing.T) {
	m := open(t, fixture.Path("llama"), target.Options{Backend: newPicker(t)})
	forward := func(ctx context.Context, rules ...speculative.PickRule) error {
		sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{})
		require.NoError(t, err)
		return m.Forward(ctx, []speculative.Step{{Sequence: sequence, Tokens: []int{5}, Parents: []int{speculative.Root}, Outputs: 1, Picks: rules}})[0].Err
	}
	require.ErrorContains(t, forward(t.Context(), speculative.PickRule{}, speculative.PickRule{}), "1 outputs has 2 pick rules")
	require.ErrorContains(t, forward(t.Context(), speculative.PickRule{TopP: 2}), "top-p is 2")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, forward(ctx, speculative.PickRule{}), context.Canceled)
	require.NoError(t, forward(t.Context(), speculative.PickRule{}))
}

func TestATiedHeadIsLoadedOnceUnlessPacked(t *testing.T) {
	loads := func(format quant.Format) int {
		b := newPicker(t)
		open(t, fixture.Path("llama"), target.Options{Backend: b, Quantize: format})
		return b.loads
	}
	tensors := len(fixture.ReadTensors(t, fixture.Path("llama")))
	require.Equal(t, []int{tensors, tensors, tensors + 1}, []int{loads(quant.None), loads(quant.FP8), loads(quant.Int8)})
}
