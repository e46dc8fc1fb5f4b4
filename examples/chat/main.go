// Command chat holds a conversation in the terminal, a line for each message.
// Answers go to standard output, and all else, reasoning included, to standard error.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

const commands = "Ctrl-C stops an answer. /forget drops the oldest exchange, /clear drops all, and /quit or Ctrl-D leaves."

var (
	model = cli.ModelFlags()

	system      = flag.String("system", "", "a system message (default: the template's own, if any)")
	maxTokens   = flag.Int("max-tokens", 0, "the most tokens in each answer (default: from generation_config.json, else the context's limit)")
	temperature = flag.Float64("temperature", 0, "the sampling temperature; 0 is greedy (default: from generation_config.json, else 0)")
	seed        = flag.Uint64("seed", 0, "the seed that makes sampling repeatable (default: random)")
	thinking    = flag.Bool("thinking", false, "turn reasoning on; -thinking=false turns it off (default: the chat template's choice)")
)

var help = cli.Help{
	About:   "chat holds a conversation in the terminal, a line for each message.",
	Example: `chat -system "Answer in French." -temperature 0.7`,
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Conversation", Flags: "system thinking max-tokens temperature seed"},
	),
	Notes: `Commands:

    ` + commands + `
    A message that does not fit the context is kept, and is sent again after /forget or /clear.
    Input must be UTF-8, and may come from a pipe. The exit status is 1 if a message was never answered.`,
}

func main() { model.Main(help, run) }

func run(ctx context.Context) error {
	if err := (speculative.Sampling{Temperature: *temperature}).Check(1); err != nil {
		return err
	}
	if cli.IsSet("max-tokens") && *maxTokens < 1 {
		return fmt.Errorf("-max-tokens is %d; it must be at least 1", *maxTokens)
	}
	return model.WithEngine(ctx, func(e *engine.Engine) error { return start(ctx, e) })
}

func start(ctx context.Context, e *engine.Engine) error {
	if _, err := e.Template(); err != nil {
		return err
	}

	signal.Ignore(os.Interrupt) // so that it no longer cancels ctx
	c := &conversation{engine: e, request: request(e.Info().Defaults)}
	if *system != "" {
		c.opening = []chat.Message{{Role: "system", Content: *system}}
	}
	return converse(ctx, c)
}

func request(defaults engine.Defaults) engine.Request {
	req := engine.Request{Sampling: &defaults.Sampling, MaxTokens: *maxTokens}
	cli.Override(&req.Sampling.Seed, "seed", *seed)
	cli.Override(&req.Sampling.Temperature, "temperature", *temperature)
	cli.Override(&req.Template.Thinking, "thinking", thinking)
	return req
}

func converse(ctx context.Context, c *conversation) error {
	fmt.Fprintln(os.Stderr, commands)
	input := bufio.NewReader(os.Stdin)
	for {
		fmt.Fprint(os.Stderr, "\n> ")
		line, err := readLine(ctx, input)
		if errors.Is(err, io.EOF) || strings.TrimSpace(line) == "/quit" {
			return c.end()
		}
		if err == nil {
			err = c.take(ctx, line)
		}
		if err != nil {
			return err
		}
	}
}

// readLine returns a line of any length, unless ctx ends first.
func readLine(ctx context.Context, input *bufio.Reader) (string, error) {
	return cli.Await(ctx, func() (string, error) {
		line, err := input.ReadString('\n')
		if line != "" {
			err = nil // the last line may lack a newline
		}
		return pyjson.Line(line), err
	})
}
