// Command gpu-report checks a GPU backend on this machine's cards, and times it at Kimi K2's
// sizes. It makes its own weights, so it needs no network, no model and no Go:
//
//	CGO_ENABLED=0 go build ./examples/gpu-report
//	./gpu-report | tee report.txt
//
// It fails if there is no usable card, or if a check fails. A missed goal of speed is only shown.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/eaglet/eaglet/examples/internal/cli"
)

var help = cli.Help{
	About:   "gpu-report checks a GPU backend on this machine's cards, and times it at Kimi K2's sizes. It needs no model.",
	Example: "gpu-report | tee report.txt",
	Groups: []cli.Group{
		{Title: "What to run", Flags: "only checks shrink"},
		{Title: "Card", Flags: "backend device gpu-memory library nccl"},
		{Title: "The card's peak figures", Flags: "peak-bandwidth peak-tflops"},
	},
}

func main() {
	var s settings
	s.declare(flag.CommandLine)
	cli.Main(help, func(ctx context.Context) error { return s.run(ctx, os.Stdout) })
}
