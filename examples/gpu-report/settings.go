package main

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/nccl"
)

// settings holds the values of the flags.
type settings struct {
	backend, only, checks string
	gpu                   backend.GPUOptions
	nccl                  nccl.Options
	peak                  peak
	shrink                bool
}

func (s *settings) declare(flags *flag.FlagSet) {
	flags.StringVar(&s.backend, "backend", "auto", "cuda, hip, or auto for the first with a usable card")
	flags.IntVar(&s.gpu.Device, "device", 0, "the `index` of the GPU")
	flags.StringVar(&s.gpu.Library, "library", "", "the `path` of the driver's library, with -backend (default: sought by its usual names)")
	flags.StringVar(&s.nccl.Library, "nccl", "", "the `path` of NCCL or RCCL, which must then load (default: sought by its usual names)")
	flags.Float64Var(&s.gpu.MemoryFraction, "gpu-memory", 0, "the `fraction` of the GPU's memory to claim (default: 0.9 of what is free)")
	flags.StringVar(&s.only, "only", "", "`parts` to run, with commas, of "+strings.Join(partNames(), ", ")+", with no limit on their time (default: all, within 8 minutes)")
	flags.StringVar(&s.checks, "checks", "", "a `regexp` that chooses among the conformance checks (default: all)")
	flags.Float64Var(&s.peak.gigabytes, "peak-bandwidth", 0, "the card's memory bandwidth in `GB/s` (default: its maker's figure, if known)")
	flags.Float64Var(&s.peak.teraflops, "peak-tflops", 0, "the card's dense BF16 arithmetic in `TFLOP/s` (default: its maker's figure, if known)")
	flags.BoolVar(&s.shrink, "shrink", false, "use tiny shapes and few checks, to test this program; the times then mean nothing")
}

func (s *settings) check() error {
	for _, name := range s.named() {
		if !slices.Contains(partNames(), name) {
			return fmt.Errorf("-only has %q; the choices are %s", name, strings.Join(partNames(), ", "))
		}
	}
	if _, err := regexp.Compile(s.checks); err != nil {
		return fmt.Errorf("-checks is no regexp (%w)", err)
	}
	switch {
	case s.backend != "auto" && !slices.ContainsFunc(vendors, func(v vendor) bool { return v.name == s.backend }):
		return fmt.Errorf("-backend is %q; the choices are auto, cuda and hip", s.backend)
	case s.backend == "auto" && s.gpu.Library != "":
		return errors.New("-library needs -backend cuda or hip")
	case !(s.gpu.MemoryFraction >= 0 && s.gpu.MemoryFraction <= 1):
		return fmt.Errorf("-gpu-memory is %v; it must be from 0 to 1", s.gpu.MemoryFraction)
	case !(s.peak.gigabytes >= 0 && s.peak.teraflops >= 0):
		return errors.New("-peak-bandwidth and -peak-tflops must not be negative")
	}
	return nil
}

// named lists the parts of -only, where decode is an older name for round.
func (s *settings) named() []string {
	if s.only == "" {
		return nil
	}
	names := strings.Split(s.only, ",")
	for i, name := range names {
		if name == "decode" {
			names[i] = "round"
		}
	}
	return names
}

func (s *settings) wants(part string) bool { return s.only == "" || slices.Contains(s.named(), part) }
