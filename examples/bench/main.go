// Command bench compares plain and speculative decoding on this machine. It can also run the servers of llama.cpp and
// ik_llama.cpp, which it calls peers. By default it times data sets of prompts, and -help lists the other
// measurements. Results go to standard output, and progress to standard error.
//
// # Method
//
//   - Each figure is the median of the repeats, with their range. A data set's tokens and times are summed within
//     each repeat, and a speed-up divides the speeds of the same repeat.
//   - Tokens a second counts the tokens after the first, over all the time after it, including the draft's.
//   - A warm-up prompt of 128 tokens loads and repacks the weights that it reaches, as the peers do when they start.
//   - eaglet's engines take turns round by round, so other load on the machine slows them equally. The peers run
//     after each answer. The run fails if the engines' tokens differ where eaglet promises the same ones.
//   - Each contender processes a prompt once and reuses it in later repeats, so the prefill speed in the decoding
//     table comes from one run. eaglet keeps no earlier outputs to copy from, but a peer's lookup may.
//   - Peers get the same prompt tokens and number of threads. Their top-k, top-p and min-p are off, so all sides
//     sample from one distribution, though not the same text. With -ignore-eos, peers ban the end tokens, while
//     eaglet continues past them.
//   - Plain decoding is compared with a peer's plain decoding. Speculative decoding is compared with the one setting
//     that is fastest over all the data sets. "over best peer" chooses among the settings of both peers.
//   - The long prompts of -context, -prefill and -history are the data sets' prompts, joined together. If those are
//     too few, they repeat. That makes a draft look better than it is, so bench warns of it.
//
// # The tables after "Decoding"
//
// "What plain decoding reads" compares plain decoding with the memory's bandwidth. Before each answer, all threads
// read 1 GiB in 1 to 16 streams each, and the fastest pattern counts. The bytes for a token come from
// [engine.NewPlan], so they follow -quantize and include only that token's experts. BF16 counts as 16 bits, so a
// model that was repacked more tightly can exceed 100%.
//
// "Single passes" times the model on 1 to 8 different tokens at once, with an empty context. If the prompts have
// predictions, it goes up to 64 tokens, five times each, halfway through the longest predicted answer. "speed-up at
// best" is what a draft would gain at that size if it took no time and were always right.
//
// The flag -no-plain leaves out both tables. Bandwidth is measured only on a single CPU backend.
//
// # Memory
//
// By default bench opens the model three times: for plain decoding, for speculation and for the single passes. On a
// GPU, that takes three times the model's memory. With -no-plain it opens the model once.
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
	maxTokens   = flag.Int("max-tokens", 128, "the most tokens in each answer")
	maxPrompt   = flag.Int("max-prompt-tokens", 0, "cut the middle out of a data set's prompts that are longer than this")
	repeats     = flag.Int("repeats", 3, "how many times to run each prompt")
	ignoreEnd   = flag.Bool("ignore-eos", false, "continue past the model's end tokens")
	temperature = flag.Float64("temperature", 0, "sample from the whole distribution at this temperature; 0 is greedy")
	seed        = flag.Uint64("seed", 1, "the seed of the first repeat; each later one adds 1")
	noPlain     = flag.Bool("no-plain", false, "do not time plain decoding (to time only plain decoding, use -draft none)")
	useless     = flag.Bool("useless-draft", false, "reject every proposal, to show what a draft costs at worst")
	jsonPath    = flag.String("json", "", "also write every figure, the settings and the machine to this `file`")
	svgPath     = flag.String("svg", "", "also write a bar chart to this `file`, with each peer's plain and fastest settings")

	contextTokens = flag.Int("context", 0, "instead, time decoding after a prompt of exactly this many tokens")
	prefillTokens = flag.Int("prefill", 0, "instead, time a prompt of exactly this many tokens")
	concurrent    = flag.Int("concurrent", 0, "instead, time this many requests at once; each peer gets as many slots")
	history       = flag.Int("history", 0, "instead, time the second turn of a chat whose first turn has about this many tokens (no peers)")
	timer         = flag.Bool("timer", false, "instead, measure how late a 1 ms timer is during decoding, and an idle engine's CPU time (no peers)")
	besideOne     = flag.Bool("beside-one", false, "instead, compare the ranks of -tp and -pp with one CPU backend that has all their threads (no peers)")
	referenceName = flag.String("divergence-from", "", "instead, measure the KL divergence from this `model` as it is stored, over the whole vocabulary (llama.cpp is the only possible peer)")
	fromF32       = flag.Bool("divergence-from-f32", false, "instead, measure the KL divergence from -arithmetic f32, with the same weights and cache type")

	promptFiles []string
	dataSets    []dataSet
)

const promptsUsage = "a data set of prompts, as a JSONL `file`; may be repeated (default: three built-in prompts)\n" +
	`Each line has "prompt", "turns" (the first is used) or chat "messages" (used up to the user's last).
A line may add "images" (data URLs, or paths from the file's folder), which peers and divergences cannot take.
A line may add "predicted_output"; the draft is then also timed without it, as "unpredicted".
FILE#1,61 takes only lines 1 and 61.`

var help = cli.Help{
	About:   "bench compares plain and speculative decoding on this machine, and optionally with the servers of llama.cpp and ik_llama.cpp (the peers).",
	Example: "bench -model HuggingFaceTB/SmolLM2-360M-Instruct -draft suffix -json results.json",
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Workload", Flags: "prompts max-prompt-tokens schema max-tokens ignore-eos temperature seed repeats no-plain fixed-depths useless-draft"},
		cli.Group{Title: "Other measurements (if several are given, they run one after another)", Flags: "context prefill concurrent history timer beside-one divergence-from divergence-from-f32"},
		cli.Group{Title: "Reports", Flags: "json svg"},
		cli.Group{Title: "llama.cpp", Flags: "llama-server llama-model llama-draft llama-settings llama-args"},
		cli.Group{Title: "ik_llama.cpp", Flags: "ik-server ik-model ik-draft ik-settings ik-args"},
	),
}

func main() {
	flag.Func("prompts", promptsUsage,
		func(text string) error {
			promptFiles = append(promptFiles, text)
			return nil
		})
	flag.Func("fixed-depths", "also time the draft at each of these fixed `depths`, such as 1,2,4, and compare the adaptive depth with the best", setFixedDepths)
	for _, p := range allPeers {
		p.declareFlags()
	}
	model.Main(help, run)
}

// A mode opens the engines and servers that it needs, and closes them again.
type mode func(context.Context) ([]*table, error)

// chosenModes returns the measurements that the flags ask for in place of timing the data sets.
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
