package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

type conversation struct {
	engine  *engine.Engine
	request engine.Request
	// exchanges holds pairs of a message and its answer, which follow opening.
	opening, exchanges []chat.Message
	// waiting is a message that the engine refused, kept to be sent again.
	waiting string
	// replaced counts the refused messages that the user replaced with a new one.
	replaced int
}

// take acts on one line of input. An error ends the program.
func (c *conversation) take(ctx context.Context, line string) error {
	if strings.ContainsRune(line, 0) {
		return errors.New("the input holds NUL bytes, as UTF-16 does; it must be UTF-8")
	}
	switch strings.TrimSpace(line) {
	case "":
		return nil
	case "/forget":
		c.forget(1)
	case "/clear":
		c.forget(len(c.exchanges))
	default:
		if c.waiting != "" {
			c.replaced++
		}
		c.waiting = line
	}
	if c.waiting == "" {
		return nil
	}
	return c.answer(ctx)
}

func (c *conversation) forget(oldest int) {
	c.exchanges = c.exchanges[min(2*oldest, len(c.exchanges)):]
	fmt.Fprintf(os.Stderr, "[exchanges kept: %d]\n", len(c.exchanges)/2)
}

// end returns an error if a message was never answered, so that a script can tell.
func (c *conversation) end() error {
	fmt.Fprintln(os.Stderr)
	if c.waiting != "" || c.replaced > 0 {
		return errors.New("not every message was answered")
	}
	return nil
}

// answer sends the waiting message. What was said before an interrupt stays in the conversation.
func (c *conversation) answer(ctx context.Context) error {
	interruptible, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	defer signal.Ignore(os.Interrupt)
	question := chat.Message{Role: "user", Content: c.waiting}
	reply, summary, err := show(c.engine.Chat(interruptible, slices.Concat(c.opening, c.exchanges, []chat.Message{question}), c.request))
	switch {
	case errors.Is(err, context.Canceled) && ctx.Err() == nil:
		fmt.Fprintln(os.Stderr, "[stopped]")
	case errors.Is(err, speculative.ErrContextLength) && len(c.exchanges) > 0:
		fmt.Fprintf(os.Stderr, "[%v]\n[The conversation and your message are kept. /forget or /clear makes room and sends it again.]\n", err)
		return nil
	case errors.Is(err, speculative.ErrContextLength), errors.Is(err, speculative.ErrInvalid):
		fmt.Fprintf(os.Stderr, "[%v]\n", err)
		return nil
	case err != nil:
		return err
	default:
		c.report(summary)
	}
	if c.waiting = ""; err == nil || reply.Content != "" {
		c.exchanges = append(c.exchanges, question, reply)
	}
	return nil
}

func (c *conversation) report(s *engine.Summary) {
	output := 1 + s.Stats.Rounds + s.Stats.Accepted
	used, limit := len(s.Prompt)+output, c.engine.Info().MaxContext
	fmt.Fprintf(os.Stderr, "[%d tokens, %.1f tokens/s, AccLen %.2f; context: %d of %d, %d reused]\n",
		output, cli.Speed(s.Stats), s.Stats.AccLen(), used, limit, s.Stats.Reused)
	if s.FinishReason == speculative.FinishLength && used == limit {
		fmt.Fprintln(os.Stderr, "[The context is full, which cut the answer short. /forget or /clear makes room.]")
	} else if s.FinishReason == speculative.FinishLength {
		fmt.Fprintln(os.Stderr, "[The answer reached -max-tokens.]")
	}
}
