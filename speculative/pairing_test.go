package speculative_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// collapseWarnings runs a request for each letter of verdicts, on one decoder. The draft is always
// wrong in a "w", and right a third of the time in an "r".
func collapseWarnings(t *testing.T, target speculative.Target, opts speculative.Options, wrap func(speculative.Draft) speculative.Draft, verdicts string) int {
	request, wrong := shortRequest(100), false
	opts.Draft = wrap(spectest.Script{Texts: rightDraft(t, request).Texts, Spoil: func(position int) bool { return wrong || position%4 != 0 }})
	var log bytes.Buffer
	opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
	decoder := newDecoder(t, target, opts)
	for _, verdict := range verdicts {
		wrong = verdict == 'w'
		for _, err := range start(t, decoder, request).All(t.Context()) {
			require.NoError(t, err)
		}
	}
	return strings.Count(log.String(), "acceptance has collapsed")
}

func TestCollapseIsJudgedOnAllRequests(t *testing.T) {
	opts, asItIs := speculative.Options{DraftTokens: 3}, func(d speculative.Draft) speculative.Draft { return d }
	for verdicts, want := range map[string]int{
		"w": 0, "www": 0, "wwww": 1, "wwwwwwwwww": 1,
		"rrrrrrrrrrrr": 0, "rrrrrrrrwwww": 0, "wrwrwrrrwr": 0, "rrwwwwwwww": 1,
	} {
		assert.Equal(t, want, collapseWarnings(t, &spectest.Target{}, opts, asItIs, verdicts), verdicts)
	}
	heuristic := func(d speculative.Draft) speculative.Draft {
		return &hookedDraft{Draft: d, info: speculative.DraftInfo{Heuristic: true}}
	}
	assert.Zero(t, collapseWarnings(t, &spectest.Target{}, opts, heuristic, "wwwwww"))
}

// Depth control soon stops using a useless draft, which leaves few rounds to judge it by.
func TestCollapseWarnsAtAdaptiveDepth(t *testing.T) {
	simclock.Test(t, func(t *testing.T) {
		const pass = 50 * time.Millisecond
		target := &hookedTarget{after: func(steps []speculative.Step, _ []speculative.Result) {
			time.Sleep(pass + time.Duration(len(steps[0].Tokens))*pass/20)
		}}
		slow := func(d speculative.Draft) speculative.Draft {
			return &hookedDraft{Draft: d, after: func(p []speculative.Proposal) { time.Sleep(time.Duration(len(p[0].Tokens)) * pass / 20) }}
		}
		assert.Equal(t, 1, collapseWarnings(t, target, speculative.Options{}, slow, strings.Repeat("w", 20)))
	})
}
