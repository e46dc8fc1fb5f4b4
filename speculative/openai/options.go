package openai

import (
	"context"
	"io"
	"log/slog"
	"time"
)

// Options configures [NewHandler], and the handler of package anthropic. A limit that is not positive
// takes its default.
type Options struct {
	// Model is the name that clients ask for. A request may leave the name out, but any other name gets
	// a 404. The default is "eaglet".
	Model string

	// APIKey, if set, is the bearer token that every request needs, except those for /health. Package
	// anthropic also accepts it as x-api-key. White space around the key is ignored.
	APIKey string

	// MaxBodyBytes limits a request's body. The default is 64 MiB, of which at most 8 MiB may be anything
	// but images. If you set it, text may fill the whole body. The limit on text also applies to the
	// answer of /detokenize.
	MaxBodyBytes int64

	// MaxBufferBytes limits the memory that requests hold while they wait: bodies, prompts, grammars and
	// output that has not been sent. All the handlers of one engine count their requests together. The
	// default is 256 MiB, or 1 GiB for a model that takes images. If MaxBodyBytes is set, the default is at
	// least 32 times that.
	//
	// When the buffers are full, a request that needs more than 64 KiB gets a 429. A request that needs
	// more than half of them gets a 400 with the code response_too_large. A streamed chat or completion
	// holds no output, but a stream of /v1/responses holds all of it. The recent items of /v1/responses
	// may take a quarter of the buffers.
	// A client that holds more than a quarter of that space loses its items first.
	//
	// This is not a limit on the process. Parsing and tokenizing briefly take up to forty times the size
	// of a body's text, so only one body over 1 MiB is prepared at a time. Compiling a schema can take about
	// 150 MB. While large images keep coming, a server's memory can reach three times MaxBufferBytes.
	MaxBufferBytes int64

	// MaxChoices limits n times the number of prompts in a request. The default is 128. It is lowered to
	// the number of requests that the engine can run and queue. Anthropic's API has no use for it.
	MaxChoices int

	// WriteTimeout is how long a client may take to read a response, or one event of a stream. After that,
	// its request is cancelled. The default is a minute. Middleware that wraps the ResponseWriter needs an
	// Unwrap method for this to work. To limit the time for sending a request, set the server's ReadTimeout.
	WriteTimeout time.Duration

	// Logger, if set, gets a line when each request ends. The server's own faults are errors, and refused
	// requests are warnings. /health and /metrics are logged at the debug level. Each unknown field also gets
	// a warning the first time that it is seen, up to 256 fields. No line contains a key, a user's id, or
	// text from a prompt, a schema or an answer.
	Logger *slog.Logger

	// FetchImage, if set, opens an image that a request names by a URL other than a data URL. Without it,
	// such a request is refused. The URL comes from the client unchecked, so allow only what every client
	// may see. An error is shown to the client in a 400. The handler reads and closes the file, and counts it
	// as a part of the body. FetchImage is called concurrently.
	FetchImage func(ctx context.Context, url string) (io.ReadCloser, error)

	_ [0]func() // no ==, so that fields of any type can be added
}
