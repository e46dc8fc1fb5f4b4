package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/examples/internal/kimi"
)

// A report is one run on one card and its peers.
type report struct {
	// out aligns the cells of a table, which end at tabs, once a line without any follows.
	out  io.Writer
	card card
	peak peak
	nccl nccl.Options
	// lacksNCCL is set once the library has been sought in vain.
	lacksNCCL bool
	// partsNamed makes a part that cannot run a failure.
	partsNamed bool
	workload
	stock func() *kimi.Stock
	// missed counts the goals of speed that were missed, and judged all that had a figure to meet.
	missed, judged int
}

// Each part opens the card afresh, so that a kernel's fault in one spares the others.
var parts = []struct {
	name string
	run  func(*report, context.Context) error
}{
	{"conformance", (*report).checkConformance}, {"model", (*report).checkModel},
	{"multiply", (*report).timeMultiplies}, {"decode", (*report).timeDecoding}, {"attention", (*report).timeAttention},
	{"kda", (*report).timeKDA}, {"prefill", (*report).timePrefill}, {"pick", (*report).timePicks}, {"upload", (*report).timeUploads},
	{"sharding", (*report).checkSharding}, {"sums", (*report).timeSums},
}

func partNames() (names []string) {
	for _, part := range parts {
		names = append(names, part.name)
	}
	return names
}

func (s *settings) run(ctx context.Context, out io.Writer) (err error) {
	if err := s.check(); err != nil {
		return err
	}
	r := &report{out: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), nccl: s.nccl, partsNamed: s.only != "", workload: realWorkload}
	r.printf("eaglet GPU report: %s, %s, %s/%s, %d CPUs\n", revision(), runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if s.shrink {
		r.workload = shrunkenWorkload
		r.printf("SHRUNKEN RUN: the shapes are tiny, and the times mean nothing\n")
	}
	defer func() {
		if err != nil {
			r.printf("\nFAILED: %v\n", err)
		}
	}()
	if r.card, err = r.chooseCard(s.backend, s.gpu); err != nil {
		return err
	}
	r.peak, r.checks = s.peak.or(publishedPeaks[r.card.Name]), cmp.Or(s.checks, r.checks)
	r.rotationBytes = min(r.rotationBytes, int(r.card.Memory/4))
	r.stock = sync.OnceValue(func() *kimi.Stock { return kimi.NewStock(r.stockBytes, r.stockBytes) })
	r.printf("peak: %s\n", r.peak)

	var failed []string
	if !r.attempt(ctx, "opening", (*report).checkOpening) {
		failed = append(failed, "opening")
	}
	for _, part := range parts {
		if s.wants(part.name) && ctx.Err() == nil && !r.attempt(ctx, part.name, part.run) {
			failed = append(failed, part.name)
		}
	}
	if r.judged > 0 && !s.shrink {
		r.printf("\n%d of %d goals of speed were met\n", r.judged-r.missed, r.judged)
	}
	if len(failed) > 0 {
		err = errors.New("these parts failed: " + strings.Join(failed, ", "))
	}
	if err = cmp.Or(ctx.Err(), err); err == nil {
		r.printf("\nPASSED\n")
	}
	return err
}

// attempt runs a part, and returns false if it failed.
func (r *report) attempt(ctx context.Context, name string, run func(*report, context.Context) error) bool {
	r.printf("\n== %s\n", name)
	start, outcome := time.Now(), "ok"
	err := run(r, ctx)
	if errors.Is(err, errOneCard) && !r.partsNamed {
		outcome, err = "skipped: "+err.Error(), nil
	} else if err != nil {
		outcome = "FAILED: " + err.Error()
	}
	r.printf("%s %s (%.1f s)\n", name, outcome, time.Since(start).Seconds())
	return err == nil
}

func revision() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "revision unknown"
	}
	vcs := map[string]string{}
	for _, setting := range info.Settings {
		vcs[setting.Key] = setting.Value
	}
	text := "revision " + cmp.Or(vcs["vcs.revision"], info.Main.Version, "unknown")
	if vcs["vcs.modified"] == "true" {
		text += " with changes"
	}
	return text
}

func (r *report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }
