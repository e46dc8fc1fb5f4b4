// Command bench-families times whole models at their real width, on made-up weights with fewer
// layers and experts, so it needs no download. It can also leave such a model for bench.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	family       = flag.String("family", "", "the `name` of one: "+familyNames()+" (default: all)")
	keep         = flag.String("keep", "", "keep each model in a folder of its name within this `folder`, and use it again if it is there")
	threads      = flag.Int("threads", 0, "CPU threads (default: all)")
	instructions = flag.String("instructions", "", "portable, avx2, avx512 or neon (default: the fastest)")
	repeats      = flag.Int("repeats", 5, "samples of each figure, of which the median is shown; 0 only writes the models")
	promptTokens = flag.Int("prompt-tokens", 256, "the length of each sample's prompt")
	options      = engine.Options{Draft: engine.DraftNone}
)

var help = cli.Help{
	About:   "bench-families times whole models at their real width, on made-up weights with fewer layers and experts.",
	Example: "bench-families -family kimi-k3 -threads 8",
	Groups: []cli.Group{
		{Title: "What to time", Flags: "family keep prompt-tokens repeats"},
		{Title: "Processor", Flags: "threads instructions arithmetic"},
	},
}

func familyNames() string {
	var names []string
	for _, f := range madeup.Families {
		names = append(names, f.Name)
	}
	return strings.Join(names, ", ")
}

func main() {
	cli.ArithmeticFlag(&options.Arithmetic)
	cli.Main(help, run)
}

func run(ctx context.Context) (err error) {
	chosen := slices.DeleteFunc(slices.Clone(madeup.Families), func(f madeup.Family) bool { return *family != "" && f.Name != *family })
	switch {
	case len(chosen) == 0:
		return fmt.Errorf("-family is %q; the choices are %s", *family, familyNames())
	case *repeats < 0 || *repeats == 0 && *keep == "" || *promptTokens < 1:
		return errors.New("-prompt-tokens must be at least 1, and so must -repeats unless there is -keep")
	}
	*threads = cmp.Or(*threads, runtime.GOMAXPROCS(0))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	text, probe := "family\tweights\tMB a token\ttokens/s\tof bandwidth\tprompt, tokens/s\tbandwidth, GB/s\n", (*measure.BandwidthProbe)(nil)
	if *repeats > 0 {
		probe = measure.NewBandwidthProbe(*threads)
	}
	for _, f := range chosen {
		err := withModel(f, func(dir string) (err error) {
			for _, repack := range []bool{false, true} {
				if err == nil && *repeats > 0 {
					var row string
					row, err = timeModel(ctx, dir, probe, repack)
					text += f.Name + "\t" + row
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if *repeats > 0 {
		_, err = fmt.Fprint(table, text)
	}
	return errors.Join(err, table.Flush())
}

// withModel calls use with the family's folder, which is temporary without -keep.
func withModel(f madeup.Family, use func(dir string) error) (err error) {
	kept := filepath.Join(*keep, f.Name)
	if *keep != "" {
		if _, err := os.Stat(kept); err == nil {
			return use(kept)
		}
		if err := os.MkdirAll(*keep, 0o755); err != nil {
			return err
		}
	}
	dir, err := os.MkdirTemp(*keep, f.Name+"-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := f.Write(dir); err != nil {
		return err
	}
	if runtime.GC(); *keep == "" {
		return use(dir)
	}
	if err := os.Rename(dir, kept); err != nil { // only now, so that no later run finds half a model
		return err
	}
	return use(kept)
}
