package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/speculative"
)

// Metrics describes an engine's current load, and its work since it was opened.
type Metrics struct {
	// Queued is the number of requests that are waiting or paused.
	Queued int
	// Running is the number of requests in the batch.
	Running int
	// CacheUsed is the number of tokens of cache that are reserved for running requests.
	CacheUsed int
	// CacheTokens is the capacity of the cache in tokens, or 0 if it has no limit.
	CacheTokens int

	// Finished counts the requests that succeeded.
	Finished int
	// Cancelled counts the requests that their caller or [Engine.Shutdown] ended early.
	Cancelled int
	// Failed counts the accepted requests that ended with any other error.
	Failed int
	// Refused counts the requests that got [ErrQueueFull].
	Refused int
	// Paused counts the times that a request gave up its cache for another.
	Paused int
	// PromptTokens counts the tokens of prompts that have been processed, including reused tokens.
	PromptTokens int
	// OutputTokens counts the tokens generated.
	OutputTokens int
	// PrefillTime is the time spent in rounds that processed part of a prompt.
	PrefillTime time.Duration
	// DecodeTime is the time spent in all other rounds, including those that rebuilt the cache of a paused
	// answer.
	DecodeTime time.Duration
	// Stats is the sum of the statistics of the requests that have ended.
	Stats speculative.Stats

	// QueueTime holds the time from each request's arrival until it joined the batch.
	QueueTime Histogram
	// FirstTokenTime holds the time from each request's arrival until its first token.
	FirstTokenTime Histogram
	// RequestTime holds the time from each successful request's arrival until its end.
	RequestTime Histogram
	// TokenTime holds the time for each token after the first. The tokens of one delta share its time equally.
	TokenTime Histogram
}

// A Histogram counts durations in buckets.
type Histogram struct {
	// Bounds holds the inclusive upper bound of each bucket, in increasing order.
	Bounds []time.Duration
	// Counts holds the number of durations in each bucket, and is not cumulative. It has one more entry than
	// Bounds, for the durations above the last bound.
	Counts []int
	// Sum is the total of all the durations.
	Sum time.Duration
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

// add records count equal durations that sum to total.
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

// Metrics returns a snapshot of the engine's metrics. It does not wait for the current round.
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
