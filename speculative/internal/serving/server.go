// Package serving is the path that a request takes through any of the HTTP APIs, which add only
// their wire formats.
//
// A request is routed and its key is checked. Its body is read within the limits on memory, and
// an [Endpoint] turns the fields into a [Job]. The endpoint's [Reply] then runs the job's choices
// and writes their output. Last, the request is logged.
package serving

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"math"
	"net/http"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/buffers"
)

// Options are those of package openai, which describes them.
type Options struct {
	Model, APIKey                string
	MaxBodyBytes, MaxBufferBytes int64
	MaxChoices                   int
	WriteTimeout                 time.Duration
	Logger                       *slog.Logger
	FetchImage                   func(ctx context.Context, url string) (io.ReadCloser, error)
}

// An API is a wire format.
type API struct {
	// Route returns the zero Route for an unknown path. A ServeMux would not do, because it
	// redirects /v1/models/NAME when the name is an absolute path.
	Route func(path string) Route
	// ErrorBody returns the JSON of an error response.
	ErrorBody func(*Error) any
	// KeyHeader, if set, is a header that may carry the key in place of a bearer token.
	KeyHeader string
}

// A Route is what a path serves. Only a POST has its body read.
type Route struct {
	Method   string
	Endpoint Endpoint
	// Public routes need no key. Polled ones are logged at the debug level.
	Public, Polled bool
	// Images says that the body may contain images, which raises its limit.
	Images bool
}

// An Endpoint does all that takes time and memory in proportion to a body: it reads the fields,
// renders and tokenizes. Only a few run at once, so an endpoint must not wait. Its reply may.
type Endpoint func(*Request) (Reply, error)

// A Reply writes the response. It returns an error only if it has written nothing.
type Reply func(responder) error

// A Server answers one API's requests. Its fields are read-only.
type Server struct {
	// Options has its defaults filled in.
	Options
	Engine *engine.Engine
	Info   engine.Info
	// MaxTextBytes limits a body without its images.
	MaxTextBytes int64

	api     API
	pool    *buffers.Pool
	unknown unknownFields
}

// New returns a server, which refuses every request if e is nil.
func New(e *engine.Engine, opts Options, api API) *Server {
	s := &Server{Engine: e, api: api}
	if e != nil {
		s.Info, s.pool = e.Info(), buffers.Of(e)
	}
	opts.Model = cmp.Or(opts.Model, "eaglet")
	s.MaxTextBytes, opts.MaxBodyBytes = positiveOr(opts.MaxBodyBytes, 8<<20), positiveOr(opts.MaxBodyBytes, 64<<20)
	leastBuffers := int64(256 << 20)
	if s.Info.Images {
		leastBuffers = 1 << 30
	}
	opts.MaxBufferBytes = positiveOr(opts.MaxBufferBytes, max(leastBuffers, 32*min(s.MaxTextBytes, math.MaxInt64/32)))
	opts.MaxChoices = min(positiveOr(opts.MaxChoices, 128), s.Info.Limits.MaxRunning+s.Info.Limits.MaxQueued)
	opts.WriteTimeout = positiveOr(opts.WriteTimeout, time.Minute)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s.Options = opts
	return s
}

func positiveOr[T ~int | ~int64](value, fallback T) T {
	if value > 0 {
		return value
	}
	return fallback
}

// A Request is one call of an endpoint. It is for one goroutine.
type Request struct {
	*http.Request
	// Body has the fields of a POST, except model. It is valid until the endpoint returns.
	Body Object
	// Held is the request's part of the buffers. It starts with the body, and is released at the end.
	Held *Reservation

	server *Server
	record record
}

func (s *Server) ServeHTTP(w http.ResponseWriter, incoming *http.Request) {
	r := &Request{Request: incoming, server: s, record: newRecord()}
	out, route := responder{w, s.WriteTimeout}, s.api.Route(r.URL.Path)
	if err := r.serve(out, route); err != nil {
		e := r.describe(err)
		if r.record.status = e.Status; e.Status == http.StatusTooManyRequests {
			out.Header().Set("Retry-After", "1")
		}
		out.json(e.Status, s.api.ErrorBody(e))
	}
	r.log(route)
}

func (r *Request) serve(out responder, route Route) error {
	s := r.server
	switch {
	case s.Engine == nil:
		return Unavailable("the handler has no engine")
	case !route.Public && !r.authorized():
		out.Header().Set("WWW-Authenticate", "Bearer")
		way := "a bearer token"
		if s.api.KeyHeader != "" {
			way = s.api.KeyHeader + " or as " + way
		}
		return Errorf(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong; send it as %s", own(way))
	case route.Endpoint == nil:
		return Errorf(http.StatusNotFound, "unknown_url", "there is no endpoint %q", r.URL.Path)
	case r.Method != route.Method && (r.Method != http.MethodHead || route.Method != http.MethodGet):
		out.Header().Set("Allow", route.Method)
		return Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, not %s", r.URL.Path, own(route.Method), r.Method)
	}
	r.Held = &Reservation{pool: s.pool, limit: s.MaxBufferBytes}
	defer r.Held.Release()
	reply, err := r.prepare(out, route)
	if err != nil {
		return err
	}
	return reply(out)
}
