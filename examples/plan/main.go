// Command plan says whether a model and its draft fit some devices, and how fast they could
// run there. It reads only configs and the headers of tensors, so it downloads no weights.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	model   = cli.ModelFlags()
	asJSON  = flag.Bool("json", false, "print the plan as one JSON object, in bytes")
	memory  []int64
	machine speeds
)

var help = cli.Help{
	About:   "plan says whether a model and its draft fit some devices, how fast they could run, and when the draft pays. It downloads no weights.",
	Example: "plan -model moonshotai/Kimi-K2.6 -tp 8 -memory 130GB -bandwidth 4.8TB",
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Plan", Flags: "memory max-running json"},
		cli.Group{Title: "Estimate of speed", Flags: "bandwidth link-bandwidth link-latency context"},
	),
}

func main() {
	flag.Func("memory", "the `bytes` that eaglet may use on each rank, such as 22GB, or on each in turn, as 22GB,14GB (default: no bound)", func(text string) error {
		for field := range strings.SplitSeq(text, ",") {
			size, err := cli.Bytes(strings.TrimSpace(field))
			if err != nil {
				return err
			}
			memory = append(memory, size)
		}
		return nil
	})
	flag.IntVar(&model.Options.Limits.MaxRunning, "max-running", 0, "requests that run together (default 32)")
	machine.declare()
	cli.Main(help, run)
}

func run(ctx context.Context) error {
	layout, err := model.Layout()
	if err = errors.Join(err, machine.check()); err != nil {
		return err
	}
	plan, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), engine.Devices{Layout: layout, Memory: memory})
	switch {
	case plan == nil:
		return err
	case *asJSON:
		return errors.Join(json.NewEncoder(os.Stdout).Encode(struct {
			*engine.Plan
			BreakEven []breakEven
		}{plan, breakEvens(plan, machine)}), err)
	}
	fmt.Printf("model: %s at %v\ndraft: %s\n\n", model.Name, layout, plan.Draft)
	return errors.Join(report(os.Stdout, plan, machine), err)
}
