package main

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

type namedEngine struct {
	*engine.Engine
	name string
}

// engines holds the plain engine and then the speculative one, unless flags leave one out. Variants of the
// speculative engine follow: first those with fixed depths, then those that are not given the predictions or the
// schema.
type engines []namedEngine

// defaultDraft is the draft that the model takes if none is named, once an engine has shown which that is.
var defaultDraft = engine.DraftSuffix

// inTurns makes an engine wait for its reader after each round, so that takeTurns can interleave several engines.
var inTurns = engine.Limits{MaxUnread: 1}

// openEngines also brings the weights into memory, so that no figure includes that.
func openEngines(ctx context.Context, b backend.Backend, limits engine.Limits, withPlain bool) (all engines, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, all.close())
		}
	}()
	m := *model
	o := &m.Options
	limits.MaxImages, limits.MaxImagePixels = o.Limits.MaxImages, o.Limits.MaxImagePixels
	// A repeat would otherwise copy the answer before it.
	if o.Limits, o.NoOutputHistory = limits, true; *useless {
		o.Verifier = rejectAll{}
	}
	e, err := m.Open(ctx, b)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(e.Info().Draft, engine.DraftMTP) {
		defaultDraft = engine.DraftMTP
	}
	if all = (engines{{e, drafted}}); o.Draft == engine.DraftNone && !hasPredictions() {
		all[0].name = plain
	} else if withPlain {
		e, err = cli.OpenEngine(ctx, m.Name, engine.Options{
			Draft: engine.DraftNone, Quantize: o.Quantize, RoundActivations: o.RoundActivations, CacheType: o.CacheType, Arithmetic: o.Arithmetic,
			ExpandPrompts: o.ExpandPrompts, Backend: b, Hub: o.Hub, MaxContext: e.Info().MaxContext, CacheSize: o.CacheSize, Limits: limits,
			ChatTemplate: o.ChatTemplate, LanguageModelOnly: o.LanguageModelOnly,
		})
		if err != nil {
			return all, err
		}
		all = slices.Insert(all, 0, namedEngine{e, plain})
	}
	for _, depth := range fixedDepths {
		fixed := m
		fixed.Options.DraftTokens = depth
		if e, err = fixed.Open(ctx, b); err != nil {
			return all, err
		}
		all = append(all, namedEngine{e, fixedDepth(depth)})
	}
	for _, name := range controls() {
		if e, err = m.Open(ctx, b); err != nil {
			return all, err
		}
		all = append(all, namedEngine{e, name})
	}
	_, err = all.takeTurns(ctx, &prompt{tokens: warmUpPrompt(all[0].Info())}, engine.Request{MaxTokens: 1, CacheKey: "warm-up"})
	return all, err
}

// controls names the engines that show what a schema or a prediction is worth.
func controls() (names []string) {
	if hasPredictions() && model.Options.Draft != engine.DraftNone {
		names = append(names, unpredicted)
	}
	if schema.Grammar != nil {
		names = append(names, unconstrained)
	}
	return names
}

// warmUpPrompt is varied enough to reach nearly every expert of a small mixture.
func warmUpPrompt(info engine.Info) []int {
	const tokens, stride = 128, 257
	prompt := make([]int, min(tokens, info.MaxContext-1))
	for i := range prompt {
		prompt[i] = i * stride % info.Vocabulary
	}
	return prompt
}

// alike leaves out the engine that is not given the schema.
func (all engines) alike() engines {
	return slices.DeleteFunc(slices.Clone(all), func(e namedEngine) bool { return e.name == unconstrained })
}

func (all engines) close() (err error) {
	for _, e := range all {
		err = errors.Join(err, e.Close())
	}
	return err
}

// newRequest returns a request that can reuse only the prefixes of earlier requests with the same key.
func newRequest(repeat int, cacheKey string) engine.Request {
	return engine.Request{
		Sampling:  &speculative.Sampling{Temperature: *temperature, Seed: *seed + uint64(repeat)},
		MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd, CacheKey: cacheKey, Grammar: schema.Grammar,
	}
}

type answer struct {
	engine.Summary
	text   string
	tokens []int
}

func (a *answer) add(delta engine.Delta) {
	a.text += delta.Text
	for _, token := range delta.Tokens {
		a.tokens = append(a.tokens, token.ID)
	}
	if delta.Summary != nil {
		a.Summary = *delta.Summary
	}
}

// collect calls begun, if there is one, at the first delta.
func collect(deltas iter.Seq2[engine.Delta, error], begun func()) (a answer, err error) {
	for delta, err := range deltas {
		if err != nil {
			return a, err
		}
		if a.add(delta); begun != nil {
			begun()
			begun = nil
		}
	}
	return a, nil
}

// generate runs the prompt's tokens, or its messages if they have images.
func (p *prompt) generate(ctx context.Context, e *engine.Engine, request engine.Request) iter.Seq2[engine.Delta, error] {
	if p.hasImages() {
		return e.Chat(ctx, p.messages, request)
	}
	return e.GenerateTokens(ctx, p.tokens, request)
}

// takeTurns always gives the next round to the engine that is furthest behind. Each
// times its own rounds, and they share every change in the machine's speed.
func (all engines) takeTurns(ctx context.Context, p *prompt, request engine.Request) ([]answer, error) {
	answers := make([]answer, len(all))
	var next []func() (engine.Delta, error, bool)
	var running []int
	for i, e := range all {
		own := request
		switch e.name {
		case unconstrained:
			own.Grammar = nil
		case plain, unpredicted:
			own.Prediction = ""
		}
		pull, stop := iter.Pull2(p.generate(ctx, e.Engine, own))
		defer stop()
		next, running = append(next, pull), append(running, i)
	}
	for len(running) > 0 {
		behind := slices.MinFunc(running, func(a, b int) int { return len(answers[a].tokens) - len(answers[b].tokens) })
		delta, err, _ := next[behind]()
		if err != nil {
			return nil, err
		}
		if answers[behind].add(delta); delta.Summary != nil {
			running = slices.DeleteFunc(running, func(i int) bool { return i == behind })
		}
	}
	return answers, nil
}

// checkSame compares two answers to one request, where the library promises the same tokens.
func checkSame(a, b answer) error {
	o := model.Options
	sameNoise := *temperature == 0 || o.Verifier == nil || o.Verifier == speculative.Verifier(speculative.Gumbel{})
	if sameNoise && !o.ExpandPrompts && !slices.Equal(a.tokens, b.tokens) {
		return errors.New("a draft or a reused prefix changed the answer")
	}
	return nil
}

// rejectAll makes any draft useless at its full cost.
type rejectAll struct{}

func (rejectAll) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (rejectAll) Verify(ctx context.Context, _ speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	next, err := target.Pick(ctx, speculative.Root)
	return speculative.Verdict{Next: next}, err
}
