package main

import (
	"errors"
	"flag"
	"time"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative/engine"
)

// speeds are what an estimate assumes. Bandwidths are bytes a second for each rank, or 0 to leave them out.
type speeds struct {
	memory, link int64
	latency      time.Duration
	context      int64
}

func (s *speeds) declare() {
	flag.Func("bandwidth", "estimate speeds for ranks whose memory delivers this many `bytes` a second, such as 4.8TB", func(text string) (err error) {
		s.memory, err = cli.Bytes(text)
		return err
	})
	flag.Func("link-bandwidth", "the `bytes` a second that a rank can send (default: no limit)", func(text string) (err error) {
		s.link, err = cli.Bytes(text)
		return err
	})
	flag.DurationVar(&s.latency, "link-latency", 0, "the fixed time that each exchange between ranks takes")
	flag.Int64Var(&s.context, "context", 4096, "the `tokens` of context that each pass reads; a layer with a sliding window reads no more than the longest window")
}

func (s speeds) check() error {
	if s.latency < 0 || s.context < 0 || s.context > 1<<30 {
		return errors.New("-link-latency must not be negative, and -context must be from 0 to 1073741824")
	}
	if s.memory == 0 && (s.link > 0 || s.latency > 0) {
		return errors.New("-link-bandwidth and -link-latency need -bandwidth")
	}
	return nil
}

func (s speeds) read(work ...engine.Work) (bytes int64) {
	for _, w := range work {
		bytes += w.WeightsRead + w.States + w.CacheBytes(s.context)
	}
	return bytes
}

// seconds is the least that one request's work takes: its stages follow each other, and each waits for
// its slowest rank. Without a bandwidth, it is good only for ratios.
func (s speeds) seconds(ranks []engine.RankPlan, work []engine.Work) (total float64) {
	slowest := make([]float64, ranks[len(ranks)-1].Stage+1)
	for i, rank := range ranks {
		w := work[i]
		own := float64(s.read(w))/float64(max(s.memory, 1)) + float64(w.Exchanges)*s.latency.Seconds()
		if s.link > 0 {
			own += float64(w.Sent) / float64(s.link)
		}
		slowest[rank.Stage] = max(slowest[rank.Stage], own)
	}
	for _, stage := range slowest {
		total += stage
	}
	return total
}
