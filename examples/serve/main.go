// Command serve answers OpenAI's and Anthropic's APIs with one model, on the loopback address by default.
// An interrupt lets the requests in progress finish, and a second one ends them.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

const keyVariable = "EAGLET_API_KEY"

var (
	model    = cli.ModelFlags()
	address  = flag.String("addr", "127.0.0.1:8000", "the `host:port` to listen on; port 0 takes a free one")
	grace    = flag.Duration("grace", 30*time.Second, "how long requests may go on after an interrupt")
	api      openai.Options
	guard    browserGuard
	logLevel slog.Level
)

var help = cli.Help{
	About:   "serve answers OpenAI's and Anthropic's APIs with one model, on the loopback address by default.",
	Example: "serve -model HuggingFaceTB/SmolLM2-1.7B-Instruct -addr 127.0.0.1:8000",
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Server", Flags: "addr served-model-name api-key allowed-origins allowed-hosts grace log-level"},
		cli.Group{Title: "Limits", Flags: "max-running max-queued max-choices max-body-bytes max-buffer-bytes write-timeout"},
		cli.Group{Title: "Prompts", Flags: "prefill-chunk no-prefix-reuse no-output-history"},
	),
}

func main() {
	flag.StringVar(&api.Model, "served-model-name", "", "the `name` that clients ask for (default: -model)")
	flag.StringVar(&api.APIKey, "api-key", "", "require this `key`, as a bearer token or as Anthropic's x-api-key (default: $"+keyVariable+", which other users cannot see)")
	flag.Int64Var(&api.MaxBodyBytes, "max-body-bytes", 0, "limit on a request's body (default 67108864, of which all but 8388608 must be images)")
	flag.Int64Var(&api.MaxBufferBytes, "max-buffer-bytes", 0, "limit on the bodies, prompts and unsent output that all requests hold (default 268435456, or 1073741824 for a model that takes images)")
	flag.IntVar(&api.MaxChoices, "max-choices", 0, "limit on n times the prompts of a request (default 128)")
	flag.DurationVar(&api.WriteTimeout, "write-timeout", 0, "how long a client may stop reading (default 1m)")
	flag.Func("allowed-origins", "let web pages from these `origins` call the server, such as http://localhost:3000; with commas, or * for any", guard.allowOrigins)
	flag.Func("allowed-hosts", "the `names` that requests may be addressed to, besides this machine's own; with commas, or * for any (default: none on loopback, else any)", guard.allowHosts)
	flag.TextVar(&logLevel, "log-level", slog.LevelInfo, "the least `level` that is logged: debug adds /health and /metrics, and warn leaves only faults")
	o := &model.Options
	flag.IntVar(&o.Limits.MaxRunning, "max-running", 0, "requests that run together (default 32)")
	flag.IntVar(&o.Limits.MaxQueued, "max-queued", 0, "requests that may wait (default 256)")
	flag.IntVar(&o.PrefillChunk, "prefill-chunk", 0, "the most prompt tokens in one pass (default 256, and on GPUs up to 8192 by the model and the memory)")
	flag.BoolVar(&o.NoPrefixReuse, "no-prefix-reuse", false, "run every prompt from its start")
	flag.BoolVar(&o.NoOutputHistory, "no-output-history", false, "do not draft by copying from a client's earlier answers")
	model.Main(help, run)
}

func run(ctx context.Context) (err error) {
	if err := checkFlags(); err != nil {
		return err
	}
	api.Model, api.APIKey = cmp.Or(api.Model, model.Name), cmp.Or(api.APIKey, os.Getenv(keyVariable))
	if api.APIKey != "" && strings.TrimSpace(api.APIKey) == "" {
		return errors.New("the API key, from -api-key or $" + keyVariable + ", is only white space")
	}
	// Loading may take minutes, so a busy port is found first.
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return listenError(err)
	}
	defer func() { _ = listener.Close() }() // Serve has closed it, if it got that far
	b, err := model.OpenBackend(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	e, err := model.Open(ctx, b)
	if err != nil {
		return err
	}

	api.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: logLevel}))
	listening := listener.Addr().(*net.TCPAddr)
	server := &http.Server{Handler: guard.wrap(bothAPIs(e, api), *address, listening, api.Logger), ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	if api.APIKey == "" && !listening.IP.IsLoopback() {
		fmt.Fprintln(os.Stderr, "warning: other machines can reach this address, and there is no API key")
	}
	fmt.Fprintf(os.Stderr, "serving %s at http://%s/v1\n", api.Model, listener.Addr())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	case <-parallel.Done(b): // whose launcher can start them again only if this process ends
	}
	return errors.Join(err, shutDown(server, e))
}

func checkFlags() error {
	err := cli.CheckPositive(map[string]int64{
		"max-body-bytes": api.MaxBodyBytes, "max-buffer-bytes": api.MaxBufferBytes,
		"max-choices": int64(api.MaxChoices), "write-timeout": int64(api.WriteTimeout),
		"max-running": int64(model.Options.Limits.MaxRunning), "max-queued": int64(model.Options.Limits.MaxQueued),
	})
	switch {
	case err != nil:
		return err
	case *grace < 0:
		return errors.New("-grace must not be negative")
	case *address == "":
		return errors.New("-addr is empty") // which would mean every interface
	case cli.IsSet("api-key") && api.APIKey == "":
		return errors.New("-api-key is empty")
	}
	return nil
}

// shutDown drains the engine first, so that meanwhile new requests and /health get a 503.
func shutDown(server *http.Server, e *engine.Engine) error {
	fault := e.Err()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *grace)
	defer cancel()
	fmt.Fprintf(os.Stderr, "shutting down: requests have %v to finish; interrupt again to end them\n", *grace)
	err := errors.Join(fault, e.Shutdown(ctx))

	// Clients have the rest of the grace to read their answers, and then a moment to read why theirs was ended.
	lastWrites, cancel := context.WithCancel(context.Background())
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second/2, cancel) })
	if server.Shutdown(lastWrites) != nil {
		err = errors.Join(err, server.Close())
	}
	return err
}

// listenError leaves out the labels that package net puts before the cause.
func listenError(err error) error {
	text := err.Error()
	return fault.Errorf(err, "cannot listen on -addr %s (%s)", *address, strings.TrimSpace(text[strings.LastIndex(text, ":")+1:]))
}
