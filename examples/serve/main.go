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
	address  = flag.String("addr", "127.0.0.1:8000", "the `host:port` to listen on, without TLS; port 0 takes a free one")
	grace    = flag.Duration("grace", 30*time.Second, "how long running requests may continue after SIGINT or SIGTERM; a second signal ends them at once")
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
	flag.StringVar(&api.APIKey, "api-key", "", "require this `key`, as a bearer token or as Anthropic's x-api-key (default: $"+keyVariable+", which is safer because other users can see flags)")
	flag.Int64Var(&api.MaxBodyBytes, "max-body-bytes", 0, "the most `bytes` in a request's body (default 64 MiB, of which at most 8 MiB may be anything but images)")
	flag.Int64Var(&api.MaxBufferBytes, "max-buffer-bytes", 0, "the most `bytes` of bodies, prompts and unsent output that all requests may hold together (default 256 MiB, or 1 GiB for a model that takes images)")
	flag.IntVar(&api.MaxChoices, "max-choices", 0, "the most answers that one request may ask for, which is n times its number of prompts (default 128)")
	flag.DurationVar(&api.WriteTimeout, "write-timeout", 0, "how long a client may stop reading before its request is cancelled (default 1m)")
	flag.Func("allowed-origins", "comma-separated `origins` whose web pages may call the server, such as http://localhost:3000, or * for any (default: none)", guard.allowOrigins)
	flag.Func("allowed-hosts", "comma-separated host `names` that requests may use besides localhost and the host in -addr, or * for any (default: none on a loopback address, otherwise any)", guard.allowHosts)
	flag.TextVar(&logLevel, "log-level", slog.LevelInfo, "the lowest `level` to log: debug adds /health and /metrics, warn shows only refusals and failures, and error only failures")
	o := &model.Options
	flag.IntVar(&o.Limits.MaxRunning, "max-running", 0, "the most requests that run at the same time (default 32)")
	flag.IntVar(&o.Limits.MaxQueued, "max-queued", 0, "the most requests that may wait to run (default 256)")
	flag.IntVar(&o.PrefillChunk, "prefill-chunk", 0, "the most prompt tokens in one pass (default 256; on GPUs up to 8192, depending on the model and the memory)")
	flag.BoolVar(&o.NoPrefixReuse, "no-prefix-reuse", false, "process every prompt in full, instead of reusing a cached start")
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
	// Listen before loading, which may take minutes, so that a busy port is reported at once.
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
	case <-parallel.Done(b): // The ranks have stopped. Their launcher can restart them only if this process ends.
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

	// Clients may read their answers until the grace period ends. They then get half a second to read the error.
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
