// Command quantize writes a copy of a model whose decoder layers are in MXFP4, NVFP4, FP8 or INT4, in the layout of
// compressed-tensors. It rounds to the nearest values with no calibration, and holds one matrix in memory at a time.
//
// FP8 has a scale for each row, and INT4 is symmetric with groups of 32. A module whose width is not a whole number
// of groups is copied unchanged. Experts that are stacked in one tensor are written one by one, as
// experts.N.gate_proj, up_proj and down_proj, and -ignore sees those names.
//
// The output folder appears whole or not at all. It is built under a hidden name beside -out. If the program is
// killed, the next run removes that hidden folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"regexp"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative/engine"
)

type job struct {
	model, out string
	format     quant.Format
	ignore     []*regexp.Regexp
	shardMB    float64
	offline    bool
	progress   func(activity string, done, total int64)
	logger     *slog.Logger
}

var help = cli.Help{
	About:   "quantize writes a copy of a model whose decoder layers are in MXFP4, NVFP4, FP8 or INT4.",
	Example: "quantize -model HuggingFaceTB/SmolLM2-135M-Instruct -format mxfp4 -out smollm2-mxfp4",
	Groups: []cli.Group{
		{Title: "Source", Flags: "model offline"},
		{Title: "Output", Flags: "out format quantize ignore shard-mb"},
	},
}

func main() {
	var line cli.ProgressLine
	j := job{progress: line.Update, logger: line.Logger()}
	j.declareFlags(flag.CommandLine)
	cli.Main(help, func(ctx context.Context) error {
		summary, err := j.run(ctx)
		if line.Finish(); err == nil {
			fmt.Fprintln(os.Stderr, summary)
		}
		return err
	})
}

func (j *job) declareFlags(flags *flag.FlagSet) {
	flags.StringVar(&j.model, "model", "", "a folder or a Hugging Face `name`, with @revision to pin it")
	flags.StringVar(&j.out, "out", "", "the `folder` to write, which must be new or empty")
	flags.StringVar((*string)(&j.format), "format", "", "the `name` of the format to write: mxfp4, nvfp4, fp8 or int4")
	flags.StringVar((*string)(&j.format), "quantize", "", "another `name` for -format")
	flags.Func("ignore", "do not quantize the modules whose names contain a match of this `regexp`; may be repeated", func(text string) error {
		pattern, err := regexp.Compile(text)
		j.ignore = append(j.ignore, pattern)
		return err
	})
	flags.Float64Var(&j.shardMB, "shard-mb", 5000, "the most `megabytes` of tensors in one file")
	flags.BoolVar(&j.offline, "offline", false, "use only models that are already downloaded")
}

// checkFlags reports the mistakes that can be found before a download.
func (j *job) checkFlags() error {
	if j.model == "" || j.format == "" || j.out == "" {
		return errors.New("-model, -format and -out are all required; see -help")
	}
	if inRange := j.shardMB >= 0.001 && j.shardMB <= 1e9; !inRange {
		return fmt.Errorf("-shard-mb is %v; it must be from 0.001 to 1e9", j.shardMB)
	}
	if _, err := quant.Config(j.format, nil); err != nil {
		return err
	}
	return checkVacant(j.out, j.model)
}

func (j *job) run(ctx context.Context) (summary string, err error) {
	if err := j.checkFlags(); err != nil {
		return "", err
	}
	dir, err := engine.Resolve(ctx, j.model, engine.HubOptions{
		Offline:  j.offline,
		Logger:   j.logger,
		Progress: func(p engine.Progress) { j.progress("downloading", p.Done, p.Total) },
	})
	if err != nil {
		return "", err
	}
	config, err := readConfig(dir)
	if err != nil {
		return "", err
	}
	files, err := safetensors.Open(dir)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, files.Close()) }()
	source := newSource(files)
	p, err := newPlan(source, j.format, j.ignore)
	if err != nil {
		return "", err
	}
	if config["quantization_config"], err = quant.Config(j.format, p.ignored); err != nil {
		return "", err
	}

	err = createWhole(j.out, func(out string) error {
		if err := j.writeWeights(ctx, out, source, p); err != nil {
			return err
		}
		if err := copyCompanions(out, dir); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return writeConfig(out, config) // last, so that an interrupted run leaves nothing that opens as a model
	})
	return fmt.Sprintf("wrote %s: %d linear modules in %s, %d unchanged (%d of them because their width is not a whole number of groups)",
		j.out, len(p.fusedWith), j.format, len(p.ignored), p.ragged), err
}
