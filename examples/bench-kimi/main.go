// Command bench-kimi times the parts of Kimi K2 and Kimi-Linear at their real shapes, on
// made-up weights, so it needs no download. It shows what this machine would do
// with the real model, and how to use the blocks without a checkpoint.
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
	instructions = flag.String("instructions", "", "portable, avx2, avx512 or neon (default: the fastest)")
	repeats      = flag.Int("repeats", 15, "samples of each figure, of which the median is shown")
	only         = flag.String("only", "", "products, context or linear (default: all)")
	arithmetic   backend.Arithmetic
)

var help = cli.Help{
	About:   "bench-kimi times the parts of Kimi K2 and Kimi-Linear at their real shapes, on made-up weights.",
	Example: "bench-kimi -only products -threads 8",
	Groups: []cli.Group{
		{Title: "What to time", Flags: "only repeats"},
		{Title: "Processor", Flags: "threads instructions arithmetic"},
	},
}

func main() {
	cli.ArithmeticFlag(&arithmetic)
	cli.Main(help, run)
}

func run(ctx context.Context) (err error) {
	if *repeats < 1 || !slices.Contains([]string{"", "products", "context", "linear"}, *only) {
		return errors.New("-repeats must be at least 1, and -only products, context or linear")
	}
	*threads = cmp.Or(*threads, runtime.GOMAXPROCS(0))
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
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if _, err := fmt.Fprint(table, "\n", text); err != nil {
			return err
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// seconds times queued work.
func seconds(ctx context.Context, b backend.Backend, work func()) (float64, error) {
	start := time.Now()
	work()
	err := b.Sync(ctx)
	return time.Since(start).Seconds(), err
}
