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
	"github.com/eaglet/eaglet/examples/internal/madeup"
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
	// deadline, if set, ends the part under way.
	deadline time.Time
	workload
	stock func() *madeup.Stock
	// missed counts the goals of speed that were missed, and judged all that had a figure to meet.
	missed, judged int
}

// A part opens the card afresh, so that a kernel's fault in one spares the others.
type part struct {
	name string
	run  func(*report, context.Context) error
	// It may take so many seconds, and those that earlier parts have left over.
	seconds time.Duration
	// A check fails if it runs out of time, whereas timings only stop.
	check bool
}

var (
	opening = part{"opening", (*report).checkOpening, 10, true}
	parts   = []part{
		{"conformance", (*report).checkConformance, 70, true}, {"model", (*report).checkModel, 20, true},
		{"round", (*report).timeRound, 70, false}, {"block", (*report).timeBlockRound, 40, false}, {"linear", (*report).timeLinear, 40, false},
		{"multiply", (*report).timeMultiplies, 30, false}, {"attention", (*report).timeAttention, 10, false},
		{"kda", (*report).timeKDA, 10, false}, {"families", (*report).timeFamilies, 20, false}, {"prefill", (*report).timePrefill, 20, false},
		{"pick", (*report).timePicks, 10, false}, {"upload", (*report).timeUploads, 10, false},
		{"sharding", (*report).checkSharding, 80, true}, {"sums", (*report).timeSums, 20, false},
	}
)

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
	start := time.Now()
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
	r.stock = sync.OnceValue(func() *madeup.Stock { return madeup.NewStock(r.stockBytes, r.stockBytes) })
	r.printf("peak: %s\n", r.peak)

	var failed []string
	var allowed time.Duration
	for i, p := range append([]part{opening}, parts...) {
		if allowed += p.seconds * time.Second; s.only == "" && !s.shrink {
			r.deadline = start.Add(allowed)
		}
		if (i == 0 || s.wants(p.name)) && ctx.Err() == nil && !r.attempt(ctx, p) {
			failed = append(failed, p.name)
		}
	}
	r.printf("\nthe report took %.0f s\n", time.Since(start).Seconds())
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
func (r *report) attempt(ctx context.Context, p part) bool {
	r.printf("\n== %s\n", p.name)
	if !r.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, r.deadline)
		defer cancel()
	}
	start, outcome := time.Now(), "ok"
	err := p.run(r, ctx)
	late := err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
	if late {
		err = fmt.Errorf("out of time; -only %s sets no limit: %w", p.name, err)
	}
	switch {
	case errors.Is(err, errOneCard) && !r.partsNamed:
		outcome, err = "skipped: "+err.Error(), nil
	case late && !p.check:
		outcome, err = "CUT SHORT: "+err.Error(), nil
	case err != nil:
		outcome = "FAILED: " + err.Error()
	}
	r.printf("%s %s (%.1f s)\n", p.name, outcome, time.Since(start).Seconds())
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
