package serving

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
)

// hidden replaces anything in the log that may be a user's text or a key.
const hidden = "..."

// statusClientLeft is the status that nginx logs when the client leaves before the response.
const statusClientLeft = 499

// A record gathers what the log says of a request.
type record struct {
	start  clock.Instant
	status int
	fault  *Error
	// batch is nil unless the request came to the engine.
	batch *batch
}

func newRecord() record { return record{start: clock.Now(), status: http.StatusOK} }

// log writes the request's one line, which has no text of the request or the answer.
func (r *Request) log(route Route) {
	s, record := r.server, r.record
	fault, level := record.fault, slog.LevelInfo
	switch {
	case route.Polled && record.status/100 != 4:
		level = slog.LevelDebug
	case fault != nil && errors.Is(r.Context().Err(), context.Canceled):
		if fault = (&Error{Code: "cancelled", logged: "the client has left"}); record.status != http.StatusOK {
			record.status = statusClientLeft
		}
	case fault != nil && fault.Status >= http.StatusInternalServerError:
		level = slog.LevelError
	case fault != nil:
		level = slog.LevelWarn
	}
	if !s.Logger.Enabled(r.Context(), level) {
		return
	}
	attrs := []slog.Attr{slog.String("method", s.loggedName(r.Method)), slog.String("path", s.loggedPath(r.URL.Path)), slog.Int("status", record.status)}
	if fault != nil {
		attrs = append(attrs, slog.String("error", fault.Code), slog.String("cause", fault.logged))
	}
	if b := record.batch; b != nil {
		attrs = append(attrs, b.figures(record.start)...)
	}
	s.Logger.LogAttrs(r.Context(), level, "request", append(attrs, slog.Duration("duration", rounded(clock.Since(record.start))))...)
}

// figures describes a batch that has been closed, however far it got.
func (b *batch) figures(start clock.Instant) []slog.Attr {
	usage := b.usage()
	attrs := []slog.Attr{slog.Int("prompt_tokens", usage.Prompt), slog.Int("reused_tokens", usage.Stats.Reused), slog.Int("output_tokens", usage.Output)}
	if b.begun {
		attrs = append(attrs, slog.Duration("first_token", rounded(b.firstToken.Sub(start))))
	}
	if stats := usage.Stats; stats.Rounds > 0 && stats.DecodeTime > 0 {
		speed := float64(stats.Rounds+stats.Accepted) / stats.DecodeTime.Seconds()
		attrs = append(attrs, slog.Float64("tokens_per_second", math.Round(10*speed)/10), slog.Float64("acc_len", math.Round(100*stats.AccLen())/100))
	}
	return attrs
}

func rounded(d time.Duration) time.Duration { return d.Round(100 * time.Microsecond) }

// plainName matches the names that programmers choose, but not prose or typical API keys.
var plainName = regexp.MustCompile(`^(?:[A-Z]{1,10}|_{0,2}[A-Za-z][a-z]{0,15}(?:[_.A-Z][a-z]{1,15}){0,5}\d{0,2}(?:beta)?)$`)

// loggedName returns a name that a client chose, if that is safe to log.
func (s *Server) loggedName(name string) string {
	const longest = 48
	if len(name) > longest || !plainName.MatchString(name) || s.isKey(name) {
		return hidden
	}
	return name
}

// loggedPath returns a path's first few names.
func (s *Server) loggedPath(path string) string {
	const most = 6
	names := strings.SplitN(path, "/", most+1)
	for i, name := range names {
		if name != "" {
			names[i] = s.loggedName(name)
		}
	}
	return strings.Join(names, "/")
}
