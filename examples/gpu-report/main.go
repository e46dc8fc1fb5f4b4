// Command gpu-report checks a GPU backend on this machine's cards, and times it at Kimi K2's
// sizes. It makes its own weights, so it needs no network, no model and no Go:
//
//	CGO_ENABLED=0 go build ./examples/gpu-report
//	./gpu-report | tee report.txt
//
// It fails if there is no usable card, or if a check fails. A missed goal of speed is only shown.
//
// # Parts
//
// Each part has a share of the time limit. After that, a timing is cut short and a check fails. The flag -only
// chooses parts and lifts the limit. The temporary folder must take sparse files. These parts are checks:
//
//   - conformance compares every operation with a float64 reference.
//   - model compares a small model with the CPU's, and checks that graphs and drafts change none of its bits.
//   - sharding runs that model on 2, 4 or 8 cards of one chip, over NCCL and through the host. A missing NCCL
//     fails it only with -nccl.
//
// These parts are timings:
//
//   - round runs speculative rounds of one rank's share of Kimi K2 among eight, with an EAGLE head. If not all
//     layers fit, it scales up from fewer. The goals on an H200, without exchanges between cards, are 5 ms at
//     4K tokens of context and 7 ms at 64K.
//   - block does the same with a DFlash draft.
//   - linear decodes with all of Kimi-Linear, in BF16 if that fits, or else in INT4 or with fewer layers.
//   - multiply times the products of decoding. One row should read BF16 at 80% of the card's bandwidth, and
//     4-bit weights at 65%. Four rows should take at most 1.15 times as long as one.
//   - prefill times the products of a prompt. They should reach 40% of the card's BF16 arithmetic.
//   - attention, kda and pick time latent attention, one recurrent layer, and sampling.
//   - families times one card's share of the layers of Kimi K3, Qwen3.5-122B and gpt-oss-20b.
//   - upload times the loading of weights, and sums times the exchange between cards.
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
