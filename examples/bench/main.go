// Command bench compares plain and speculative decoding on this machine, and
// optionally llama.cpp's server. Contenders take turns on each prompt, so that
// a change in the machine's speed hits them all, and each figure is a median.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
)

var (
	model     = cli.ModelFlags()
	maxTokens = flag.Int("max-tokens", 128, "limit on each answer")
	repeats   = flag.Int("repeats", 3, "runs of each prompt")
	ignoreEnd = flag.Bool("ignore-eos", false, "go on past the model's end tokens")
	useless   = flag.Bool("useless-draft", false, "reject every proposal, to show what a draft costs at worst")
	dataSets  []dataSet
	llama     = llamaFlags()
)

func main() {
	flag.Func("prompts", "a data set: a JSONL `file` with \"turns\" or \"prompt\" on each line, as FILE or, for some lines, FILE#1,61; may be repeated (default: three built in)",
		func(text string) error {
			set, err := readDataSet(text)
			dataSets = append(dataSets, set)
			return err
		})
	cli.Main(run)
}

// A contender answers prompts greedily.
type contender struct {
	name   string
	answer func(ctx context.Context, p *prompt) (answer, error)
}

type answer struct {
	tokens []int
	stats  speculative.Stats
}

// Contenders are in this order, with llama.cpp's settings after them.
const plain, drafted, ours = 0, 1, 2

func run(ctx context.Context) (err error) {
	if *maxTokens < 2 || *repeats < 1 {
		return errors.New("-max-tokens must be at least 2, and -repeats at least 1")
	}
	if err := llama.check(); err != nil {
		return err
	}
	if dataSets == nil {
		dataSets = []dataSet{builtIn}
	}
	threads := model.Options.Threads
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	e, err := openEngine(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	passes, err := openPasses(ctx, threads)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, passes.close()) }()
	peers, stop, err := llama.start(ctx, threads)
	if err != nil {
		return err
	}
	defer stop()

	r := &report{engine: e.Info(), passes: passes, contenders: append(engineContenders(e), peers...)}
	for repeat := range *repeats {
		if err := r.measure(ctx, repeat); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr)
	return r.print(os.Stdout)
}

// measure runs every prompt once with every contender.
func (r *report) measure(ctx context.Context, repeat int) error {
	for _, set := range dataSets {
		for i, p := range set.prompts {
			fmt.Fprintf(os.Stderr, "\rrun %d of %d: %s, prompt %d of %d%10s", repeat+1, *repeats, set.name, i+1, len(set.prompts), "")
			if err := r.passes.measure(ctx); err != nil {
				return err
			}
			var answers []answer
			for _, c := range r.contenders {
				a, err := c.answer(ctx, p)
				if err != nil {
					return fmt.Errorf("%s on prompt %d of %s: %w", c.name, i+1, set.name, err)
				}
				answers = append(answers, a)
			}
			if !slices.Equal(answers[plain].tokens, answers[drafted].tokens) {
				return fmt.Errorf("prompt %d of %s: the draft changed the answer", i+1, set.name)
			}
			p.runs = append(p.runs, answers)
		}
	}
	return nil
}
