// Command bench compares plain and speculative decoding on this machine, and
// optionally llama.cpp's server. The first two take turns round by round, and
// the server after each prompt. Each figure is a median. Other flags have it measure
// concurrent requests, prefix reuse, or what quantizing costs in accuracy.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	model      = cli.ModelFlags()
	maxTokens  = flag.Int("max-tokens", 128, "limit on each answer")
	repeats    = flag.Int("repeats", 3, "runs of each prompt")
	ignoreEnd  = flag.Bool("ignore-eos", false, "go on past the model's end tokens")
	useless    = flag.Bool("useless-draft", false, "reject every proposal, to show what a draft costs at worst")
	reference  = flag.String("divergence-from", "", "time nothing, and measure the KL divergence from this `model`, as it is stored")
	concurrent = flag.Int("concurrent", 0, "instead, time so many requests at once")
	history    = flag.Int("history", 0, "instead, time the second turn of a chat whose first has so many tokens")
	besideOne  = flag.Bool("beside-one", false, "instead, time the ranks beside one CPU backend with all their threads")
	dataSets   []dataSet
	llama      = llamaFlags()
)

func main() {
	flag.Func("prompts", "a data set: a JSONL `file` with \"turns\" or \"prompt\" on each line, as FILE or, for some lines, FILE#1,61; may be repeated (default: three built in)",
		func(text string) error {
			set, err := readDataSet(text)
			dataSets = append(dataSets, set)
			return err
		})
	model.Main(run)
}

// Contenders are in this order, with llama.cpp's settings after them.
const plain, drafted, ours = 0, 1, 2

const mostConcurrent = 256

func run(ctx context.Context) (err error) {
	if *maxTokens < 2 || *repeats < 1 {
		return errors.New("-max-tokens must be at least 2, and -repeats at least 1")
	}
	if min(*concurrent, *history) < 0 || *concurrent > mostConcurrent || *history > 0 && (*concurrent > 0 || llama.server != "") {
		return fmt.Errorf("-concurrent must be from 0 to %d, and -history must not be negative or come with that or llama.cpp", mostConcurrent)
	}
	if *useless && (model.Options.Verifier != nil || model.Options.Draft == engine.DraftNone) {
		return errors.New("-useless-draft needs a draft, and replaces -verifier")
	}
	if *besideOne && (*history+*concurrent > 0 || llama.server != "") {
		return errors.New("-beside-one must not come with -history, -concurrent or llama.cpp")
	}
	if err := llama.check(); err != nil {
		return err
	}
	if dataSets == nil {
		dataSets = []dataSet{builtIn}
	}
	b, err := model.OpenBackend(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	model.Options.Backend = b
	if *reference != "" {
		return compareWith(ctx, *reference)
	}
	layout, _ := model.Layout() // which the backend has
	threads := cmp.Or(model.Threads()*layout.Ranks(), runtime.GOMAXPROCS(0))
	e, err := openEngines(ctx, b)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	if *besideOne {
		return benchRanks(ctx, e, layout, threads)
	}
	if *history > 0 {
		return benchHistory(ctx, e[drafted])
	}
	peers, stop, err := llama.start(ctx, threads)
	if err != nil {
		return err
	}
	defer stop()
	if *concurrent > 0 {
		return benchLoad(ctx, e, peers)
	}
	passes, err := openPasses(ctx, threads)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, passes.close()) }()

	r := &report{engines: e, passes: passes, peers: peers}
	for repeat := range *repeats {
		if err := r.measure(ctx, repeat); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr)
	return r.print(os.Stdout)
}

func allPrompts() (prompts []*prompt) {
	for _, set := range dataSets {
		prompts = append(prompts, set.prompts...)
	}
	return prompts
}

// measure runs every prompt once with every contender.
func (r *report) measure(ctx context.Context, repeat int) error {
	for _, set := range dataSets {
		for i, p := range set.prompts {
			fmt.Fprintf(os.Stderr, "\rrun %d of %d: %s, prompt %d of %d%10s", repeat+1, *repeats, set.name, i+1, len(set.prompts), "")
			if err := r.passes.measure(ctx); err != nil {
				return err
			}
			stats, err := r.answer(ctx, p)
			if err != nil {
				return fmt.Errorf("prompt %d of %s: %w", i+1, set.name, err)
			}
			p.runs = append(p.runs, stats)
		}
	}
	return nil
}

func (r *report) answer(ctx context.Context, p *prompt) ([]speculative.Stats, error) {
	all, err := r.engines.answer(ctx, p)
	if err != nil {
		return nil, err
	}
	for _, peer := range r.peers {
		stats, err := peer.answer(ctx, p)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", peer.name, err)
		}
		all = append(all, stats)
	}
	return all, nil
}
