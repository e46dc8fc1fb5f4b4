// Command plan says whether a model and its draft fit some devices, and how fast they could
// run there. It reads only configs and the headers of tensors, so it downloads no weights.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	model   = cli.ModelFlags()
	asJSON  = flag.Bool("json", false, "print the plan as one JSON object, in bytes")
	madeUp  = flag.String("made-up", "", "plan for a built-in `model` in place of -model, with no network: kimi-k2 has the sizes of Kimi K2 with INT4 experts, and an EAGLE-3.1 head")
	memory  []int64
	machine speeds
)

var help = cli.Help{
	About:   "plan says whether a model and its draft fit some devices, how fast they could run, and how good the draft must be to help. It downloads no weights.",
	Example: "plan -model moonshotai/Kimi-K2.6 -tp 8 -memory 130GB -bandwidth 4.8TB\nplan -made-up kimi-k2 -tp 8 -pp 2 -memory 72GB",
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Plan", Flags: "memory max-running made-up json"},
		cli.Group{Title: "Estimate of speed", Flags: "bandwidth link-bandwidth link-latency context"},
	),
	Notes: `The flags that choose a backend are ignored.

The speeds are upper bounds. A stage takes as long as its slowest rank: the bytes read divided by -bandwidth, plus the
bytes sent divided by -link-bandwidth, plus -link-latency for each exchange. The stages' times are added. Tokens are
taken to choose experts uniformly, and arithmetic, kernel launches and the host's work are taken to be free.`,
}

func main() {
	flag.Func("memory", "the `bytes` that eaglet may use on each rank, such as 22GB, or a list such as 22GB,14GB; with it, the ranks are taken to be GPUs (default: no limit)", func(text string) error {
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
	devices := engine.Devices{Layout: layout, Memory: memory}
	switch {
	case *madeUp == "":
		plan, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), devices)
		return show(model.Name, devices, plan, err)
	case *madeUp != "kimi-k2":
		return fmt.Errorf("-made-up is %q; the only choice is kimi-k2", *madeUp)
	case cli.IsSet("model"):
		return errors.New("-made-up cannot be used with -model")
	}
	plan, err := planKimi(ctx, devices)
	return show("made-up Kimi K2", devices, plan, err)
}

// planKimi plans for temporary checkpoints that have Kimi K2's tensors but no values.
func planKimi(ctx context.Context, devices engine.Devices) (plan *engine.Plan, err error) {
	err = madeup.WithBlank(madeup.K2, quant.Int4, func(dir string) error {
		return madeup.WithBlankHead(madeup.K2, func(head string) (err error) {
			opts := model.Options
			opts.Draft = cmp.Or(opts.Draft, head)
			if plan, err = engine.NewPlan(ctx, dir, opts, devices); plan != nil {
				plan.Draft = strings.Replace(plan.Draft, head, "made-up", 1) // in place of a temporary path
			}
			return err
		})
	})
	return plan, err
}

// show prints the plan, if there is one, and returns err. A plan comes with an error if the devices are too small.
func show(name string, devices engine.Devices, plan *engine.Plan, err error) error {
	if plan == nil {
		return err
	}
	if plan.CacheTokens > 0 && !cli.IsSet("context") {
		machine.context = min(machine.context, int64(plan.MaxContext))
	}
	if *asJSON {
		return errors.Join(json.NewEncoder(os.Stdout).Encode(struct {
			*engine.Plan
			BreakEven []breakEven
		}{plan, breakEvens(plan, machine)}), err)
	}
	fmt.Printf("model: %s at %v\ndraft: %s\n\n", name, devices.Layout, plan.Draft)
	return errors.Join(report(os.Stdout, plan, machine), err)
}
