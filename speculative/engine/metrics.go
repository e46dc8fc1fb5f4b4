package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/speculative"
)

// Metrics describes an engine's load now, and its work so far.
type Metrics struct {
	// Queued includes requests that are paused.
	Queued, Running int
	// CacheUsed is the tokens that are set aside for running requests, out of CacheTokens. That is 0 without a limit.
	CacheUsed, CacheTokens int

	// Each request that was accepted ends in one of these three ways.
	Finished, Cancelled, Failed int
	// Refused counts [ErrQueueFull], and Paused the times that a request gave up its cache.
	Refused, Paused int
	// PromptTokens counts prompts once they have been run, reused tokens included.
	PromptTokens, OutputTokens int
	// PrefillTime is the time spent in rounds that ran part of a prompt, and DecodeTime in the others,
	// which include those that run a text again after a pause in its output.
	PrefillTime, DecodeTime time.Duration
	// Stats sums the requests that have ended.
	Stats speculative.Stats

	// These run from a request's submission to its start, to its first token, and to its finish.
	QueueTime, FirstTokenTime, RequestTime Histogram
	// TokenTime has an entry for each later token: its share of the time since the delta before.
	TokenTime Histogram
}

// A Histogram counts durations.
type Histogram struct {
	// Counts[i] is the number above the bound before, and up to Bounds[i]. The last has no bound.
	Bounds []time.Duration
	Counts []int
	Sum    time.Duration
}

// newHistogram goes from 1 ms to 500 s in steps of 1, 2 and 5.
func newHistogram() Histogram {
	var h Histogram
	for decade := time.Millisecond; decade <= 100*time.Second; decade *= 10 {
		h.Bounds = append(h.Bounds, decade, 2*decade, 5*decade)
	}
	h.Counts = make([]int, len(h.Bounds)+1)
	return h
}

// add shares total among count entries.
func (h *Histogram) add(total time.Duration, count int) {
	bucket, _ := slices.BinarySearch(h.Bounds, total/time.Duration(count))
	h.Counts[bucket] += count
	h.Sum += total
}

func (m *Metrics) histograms() []*Histogram {
	return []*Histogram{&m.QueueTime, &m.FirstTokenTime, &m.RequestTime, &m.TokenTime}
}

func newMetrics(cacheTokens int) Metrics {
	m := Metrics{CacheTokens: cacheTokens}
	for _, h := range m.histograms() {
		*h = newHistogram()
	}
	return m
}

// Metrics returns a copy of the figures, without waiting for a round.
func (e *Engine) Metrics() Metrics {
	s := e.scheduler
	if s == nil {
		return Metrics{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.metrics
	m.Queued, m.Running, m.CacheUsed, m.Stats.AcceptedAt = len(s.queue), len(s.running), s.reserved(), slices.Clone(m.Stats.AcceptedAt)
	for _, h := range m.histograms() {
		h.Bounds, h.Counts = slices.Clone(h.Bounds), slices.Clone(h.Counts)
	}
	return m
}

func (m *Metrics) countRound(jobs []*job, elapsed time.Duration) {
	if slices.ContainsFunc(jobs, func(j *job) bool { return j.sent == 0 }) {
		m.PrefillTime += elapsed
	} else {
		m.DecodeTime += elapsed
	}
}

func (m *Metrics) countOutput(j *job, tokens int, now clock.Instant) {
	switch {
	case tokens == 0:
	case j.sent == 0:
		m.PromptTokens += len(j.request.Prompt)
		m.FirstTokenTime.add(now.Sub(j.submitted), 1)
	default:
		m.TokenTime.add(now.Sub(j.lastOutput), tokens)
	}
	m.OutputTokens, j.lastOutput = m.OutputTokens+tokens, now
}

func (m *Metrics) countEnd(j *job, err error, now clock.Instant) {
	switch {
	case err == nil:
		m.Finished++
		m.RequestTime.add(now.Sub(j.submitted), 1)
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrClosed):
		m.Cancelled++
	default:
		m.Failed++
	}
	if j.generation != nil {
		m.Stats.Add(j.generation.Stats())
	}
}
