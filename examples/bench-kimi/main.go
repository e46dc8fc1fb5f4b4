// Command bench-kimi times a processor on made-up weights, so it needs no download. By default it times the
// parts of Kimi K2 and Kimi-Linear at their real shapes, and so shows how to use the blocks without a checkpoint.
// With -family, it times whole models at their real width, but with fewer layers and experts.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/examples/internal/madeup"
)

var (
	threads      = flag.Int("threads", 0, "CPU threads (default: all)")
	instructions = flag.String("instructions", "", "portable, avx2, avx512, avx512-bf16, neon or neon-bf16 (default: the fastest)")
	repeats      = flag.Int("repeats", 15, "samples of each figure, of which the median is shown")
	only         = flag.String("only", "", "time only this `part`: products, context or linear (default: all three)")
	family       = flag.String("family", "", "time a whole model instead of the parts; the `name` is "+familyNames()+" or all")
	keep         = flag.String("keep", "", "keep each model within this `folder`, and use it again if it is there; with -repeats 0, only write it")
	promptTokens = flag.Int("prompt-tokens", 256, "the length of each sample's prompt")
	arithmetic   backend.Arithmetic
)

var help = cli.Help{
	About:   "bench-kimi times the parts of Kimi K2 and Kimi-Linear at their real shapes, or whole models at their real width, on made-up weights.",
	Example: "bench-kimi -only products -threads 8\nbench-kimi -family kimi-k3 -repeats 5",
	Groups: []cli.Group{
		{Title: "What to time", Flags: "only repeats"},
		{Title: "Whole models, with fewer layers and experts", Flags: "family keep prompt-tokens"},
		{Title: "Processor", Flags: "threads instructions arithmetic"},
	},
}

func main() {
	cli.ArithmeticFlag(&arithmetic)
	cli.Main(help, run)
}

func run(ctx context.Context) error {
	switch {
	case *family == "" && (*keep != "" || cli.IsSet("prompt-tokens")):
		return errors.New("-keep and -prompt-tokens need -family")
	case *family != "" && *only != "":
		return errors.New("-only cannot be used with -family")
	case *repeats < 0 || *repeats == 0 && *keep == "" || !slices.Contains([]string{"", "products", "context", "linear"}, *only):
		return errors.New("-repeats must be at least 1, and -only products, context or linear")
	case *promptTokens < 1:
		return errors.New("-prompt-tokens must be at least 1")
	}
	*threads = cmp.Or(*threads, runtime.GOMAXPROCS(0))
	if *family != "" {
		return timeFamilies(ctx)
	}
	return timeParts(ctx)
}

func timeParts(ctx context.Context) (err error) {
	b, err := cpu.New(cpu.Options{Threads: *threads, Instructions: cpu.Instructions(*instructions)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	stock, remove, err := mappedStock()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()
	w := &madeup.Maker{Backend: b, Sizes: madeup.K2, Stock: stock, Arithmetic: arithmetic}

	fmt.Printf("%s, median of %d\n", b.Name(), *repeats)
	for _, part := range []struct {
		name string
		run  func(context.Context, *madeup.Maker) (string, error)
	}{{"products", timeProducts}, {"context", timeContexts}, {"linear", timeRecurrence}, {"linear", timeLinearModel}} {
		if *only != "" && *only != part.name {
			continue
		}
		text, err := part.run(ctx, w)
		if err != nil {
			return err
		}
		if err := printTable("\n" + text); err != nil {
			return err
		}
	}
	return nil
}

// printTable aligns the columns, which have tabs between them.
func printTable(text string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprint(table, text)
	return errors.Join(err, table.Flush())
}

// seconds times queued work.
func seconds(ctx context.Context, b backend.Backend, work func()) (float64, error) {
	start := time.Now()
	work()
	err := b.Sync(ctx)
	return time.Since(start).Seconds(), err
}
