package openai

import (
	"bytes"
	"fmt"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

func (h *handler) metrics(*serving.Request) (serving.Reply, error) {
	m := h.Engine.Metrics()
	var page exposition
	page.gauge("requests_queued", "Requests that wait to run.", m.Queued)
	page.gauge("requests_running", "Requests in the batch.", m.Running)
	page.gauge("cache_used_tokens", "Tokens of cache that running requests hold.", m.CacheUsed)
	page.gauge("cache_capacity_tokens", "The size of the cache, in tokens.", m.CacheTokens)

	page.family("requests_total", "counter", "Requests that have ended, by outcome. Each choice counts as a request.")
	page.sample(`requests_total{outcome="finished"}`, m.Finished)
	page.sample(`requests_total{outcome="failed"}`, m.Failed)
	page.sample(`requests_total{outcome="cancelled"}`, m.Cancelled)
	page.sample(`requests_total{outcome="refused"}`, m.Refused)
	page.counter("pauses_total", "Times that a request was paused to free cache for others.", m.Paused)
	page.counter("prompt_tokens_total", "Tokens of prompts.", m.PromptTokens)
	page.counter("reused_tokens_total", "Tokens of prompts that came from the cache.", m.Stats.Reused)
	page.counter("output_tokens_total", "Tokens of output.", m.OutputTokens)
	page.counter("prefill_seconds_total", "Time in rounds that ran part of a prompt.", m.PrefillTime.Seconds())
	page.counter("decode_seconds_total", "Time in all other rounds.", m.DecodeTime.Seconds())

	page.counter("rounds_total", "Target passes after prefill, counted for each request.", m.Stats.Rounds)
	page.counter("draft_rounds_total", "Rounds with a proposal.", m.Stats.DraftRounds)
	page.counter("drafted_tokens_total", "Tokens proposed.", m.Stats.Drafted)
	page.counter("accepted_tokens_total", "Proposed tokens that were emitted.", m.Stats.Accepted)
	page.family("accepted_at_position_total", "counter", "Rounds that accepted the proposal at a position, counted from 0.")
	for position, rounds := range m.Stats.AcceptedAt {
		page.sample(fmt.Sprintf(`accepted_at_position_total{position="%d"}`, position), rounds)
	}

	page.histogram("queue_seconds", "Time before a request runs.", m.QueueTime)
	page.histogram("first_token_seconds", "Time to a request's first token.", m.FirstTokenTime)
	page.histogram("token_seconds", "Time for each later token.", m.TokenTime)
	page.histogram("request_seconds", "Time to a request's end.", m.RequestTime)
	return serving.Page("text/plain; version=0.0.4; charset=utf-8", page.Bytes()), nil
}

// An exposition is a page in Prometheus's text format.
type exposition struct{ bytes.Buffer }

func (e *exposition) family(name, kind, help string) {
	fmt.Fprintf(&e.Buffer, "# HELP eaglet_%s %s\n# TYPE eaglet_%[1]s %[3]s\n", name, help, kind)
}

func (e *exposition) sample(series string, value any) {
	fmt.Fprintf(&e.Buffer, "eaglet_%s %v\n", series, value)
}

func (e *exposition) gauge(name, help string, value int) {
	e.family(name, "gauge", help)
	e.sample(name, value)
}

func (e *exposition) counter(name, help string, value any) {
	e.family(name, "counter", help)
	e.sample(name, value)
}

func (e *exposition) histogram(name, help string, h engine.Histogram) {
	e.family(name, "histogram", help)
	total := 0
	for i, count := range h.Counts {
		bound := "+Inf"
		if i < len(h.Bounds) {
			bound = fmt.Sprint(h.Bounds[i].Seconds())
		}
		total += count
		e.sample(fmt.Sprintf("%s_bucket{le=%q}", name, bound), total)
	}
	e.sample(name+"_sum", h.Sum.Seconds())
	e.sample(name+"_count", total)
}
