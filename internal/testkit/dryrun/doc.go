// Package dryrun writes large models as sparse files that have every tensor of the published checkpoints. It covers
// Kimi K2 with its EAGLE-3.1 and DFlash drafts, Kimi-Linear, Kimi K3, Qwen3.5 and gpt-oss.
//
// Nearly all the weights are holes in the files, which read as zeros. A few are planted so that their effect on the
// output is known. A planted weight is called a wire, and a model's wires form its circuit. The tests run each model
// and compare its output with a calculation in float64.
//
// Kimi K2's layouts follow the published configs and header listings of K2.5 and of NVIDIA's models. AMD's layout is
// what Quark writes with the settings on that model's card.
//
// Plain go test runs them at a tiny size. The full size is opt-in:
//
//	EAGLET_TEST_FULL_SIZE=1 go test -v -run FullSize -timeout 30m ./internal/testkit/dryrun
//
// Kimi K3 then only opens. With EAGLET_TEST_K3_ROUND=1 it runs a round too, which reads 280 GB of holes.
//
// It needs a temporary folder with 2 GB free, on a file system that has holes and
// is not tmpfs, where a hole takes memory once it is read. If EAGLET_TEST_DATA names
// a folder with configs/ and quant-configs/, the published configs come from there.
package dryrun
