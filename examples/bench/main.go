// Command bench compares plain and speculative decoding on this machine, and
// optionally the servers of llama.cpp and ik_llama.cpp. By default it times data sets
// of prompts. Flags have it measure other things instead; see docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	model       = cli.ModelFlags()
	maxTokens   = flag.Int("max-tokens", 128, "limit on each answer")
	maxPrompt   = flag.Int("max-prompt-tokens", 0, "cut the middle out of a data set's prompts that are longer than this")
	repeats     = flag.Int("repeats", 3, "runs of each prompt")
	ignoreEnd   = flag.Bool("ignore-eos", false, "go on past the model's end tokens")
	temperature = flag.Float64("temperature", 0, "sample from the whole distribution at this temperature; 0 is greedy")
	seed        = flag.Uint64("seed", 1, "the seed of the first repeat; each later one adds 1")
	noPlain     = flag.Bool("no-plain", false, "leave out our plain engine, as -draft none leaves out the speculative one")
	useless     = flag.Bool("useless-draft", false, "reject every proposal, to show what a draft costs at worst")
	jsonPath    = flag.String("json", "", "also write every figure, the settings and the machine to this `file`")
	svgPath     = flag.String("svg", "", "also write a chart to this `file`")

	contextTokens = flag.Int("context", 0, "instead, time decoding after a prompt of exactly so many tokens")
	prefillTokens = flag.Int("prefill", 0, "instead, time a prompt of exactly so many tokens")
	concurrent    = flag.Int("concurrent", 0, "instead, time so many requests at once")
	history       = flag.Int("history", 0, "instead, time the second turn of a chat whose first has so many tokens")
	timer         = flag.Bool("timer", false, "instead, measure how late a 1 ms timer is during decoding, and an idle engine's CPU time")
	besideOne     = flag.Bool("beside-one", false, "instead, time the ranks beside one CPU backend with all their threads")
	referenceName = flag.String("divergence-from", "", "instead, measure the KL divergence from this `model`, as it is stored")
	fromF32       = flag.Bool("divergence-from-f32", false, "instead, measure the KL divergence from -arithmetic f32, with the same weights and cache type")

	promptFiles []string
	dataSets    []dataSet
)

var help = cli.Help{
	About:   "bench compares plain and speculative decoding on this machine, and optionally with llama.cpp's servers.",
	Example: "bench -model HuggingFaceTB/SmolLM2-360M-Instruct -draft suffix -json results.json",
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Workload", Flags: "prompts max-prompt-tokens schema max-tokens ignore-eos temperature seed repeats no-plain fixed-depths useless-draft"},
		cli.Group{Title: "Other measurements", Flags: "context prefill concurrent history timer beside-one divergence-from divergence-from-f32"},
		cli.Group{Title: "Reports", Flags: "json svg"},
		cli.Group{Title: "llama.cpp", Flags: "llama-server llama-model llama-draft llama-settings llama-args"},
		cli.Group{Title: "ik_llama.cpp", Flags: "ik-server ik-model ik-draft ik-settings ik-args"},
	),
}

func main() {
	flag.Func("prompts", "a data set: a JSONL `file` with \"turns\", \"prompt\" or \"messages\" on each line, as FILE or, for some lines, FILE#1,61; may be repeated (default: three built in)",
		func(text string) error {
			promptFiles = append(promptFiles, text)
			return nil
		})
	flag.Func("fixed-depths", "also time the draft at each of these `numbers` of proposals, such as 1,2,4", setFixedDepths)
	for _, p := range allPeers {
		p.declareFlags()
	}
	model.Main(help, run)
}

// A mode opens the engines and servers that it needs, and closes them again.
type mode func(context.Context) ([]*table, error)

// chosenModes returns those that replace the timing of data sets.
func chosenModes() (modes []mode) {
	for _, m := range []struct {
		chosen bool
		run    mode
	}{
		{*contextTokens > 0, benchContext}, {*prefillTokens > 0, benchPrefill}, {*concurrent > 0, benchLoad}, {*history > 0, benchHistory},
		{*timer, benchTimer}, {*besideOne, benchRanks}, {*referenceName != "", benchDivergence}, {*fromF32, benchArithmetic},
	} {
		if m.chosen {
			modes = append(modes, m.run)
		}
	}
	return modes
}

func checkFlags() error {
	const mostConcurrent = 256
	noDraft := model.Options.Draft == engine.DraftNone
	switch {
	case *maxTokens < 2 || *repeats < 1:
		return errors.New("-max-tokens must be at least 2, and -repeats at least 1")
	case min(*maxPrompt, *contextTokens, *prefillTokens, *history) < 0:
		return errors.New("-max-prompt-tokens, -context, -prefill and -history must not be negative")
	case *concurrent < 0 || *concurrent > mostConcurrent:
		return fmt.Errorf("-concurrent must be from 0 to %d", mostConcurrent)
	case !(*temperature >= 0) || math.IsInf(*temperature, 0):
		return fmt.Errorf("-temperature is %v; it must be finite and not negative", *temperature)
	case *useless && (model.Options.Verifier != nil || noDraft):
		return errors.New("-useless-draft needs a draft, and replaces -verifier")
	case len(fixedDepths) > 0 && (noDraft || chosenModes() != nil):
		return errors.New("-fixed-depths times a draft on data sets, so leave out -draft none and the flags that measure something else")
	case ik.server != "" && (*referenceName != "" || *fromF32):
		return errors.New("a divergence needs probabilities by token id, which ik_llama.cpp does not give, so leave out -ik-server")
	}
	for _, p := range allPeers {
		if err := p.check(); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context) (err error) {
	if err := checkFlags(); err != nil {
		return err
	}
	if dataSets, err = readDataSets(promptFiles); err != nil {
		return err
	}
	if err := checkImages(); err != nil {
		return err
	}
	if *noPlain && model.Options.Draft == engine.DraftNone && !hasPredictions() {
		return errors.New("-no-plain with -draft none leaves no engine to time")
	}
	if err := readSchema(); err != nil {
		return err
	}
	if err := checkOutputs(); err != nil {
		return err
	}
	model.RepackAtOnce() // so that the warm-up does it, as peers do while they load
	b, err := model.OpenBackend(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	model.Options.Backend = b

	r := newReport(b.Name())
	modes := chosenModes()
	if modes == nil {
		modes = []mode{benchDataSets}
	}
	for _, measure := range modes {
		tables, err := measure(ctx)
		if err != nil {
			return err
		}
		if err := r.add(os.Stdout, tables); err != nil {
			return err
		}
	}
	return r.save()
}

func progress(format string, values ...any) { fmt.Fprintf(os.Stderr, format+"\n", values...) }
