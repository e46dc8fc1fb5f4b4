// Command agent answers one question with local tools: it runs the calls that the model makes, and
// sends their results back, until the model answers in words. With no flags it downloads Granite 3.1 1B.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

const maxTurns, maxTokens = 8, 512

var (
	model  = cli.ModelFlagsFor("ibm-granite/granite-3.1-1b-a400m-instruct")
	prompt = flag.String("prompt", "What is 1234 times 5678?", "the question")
)

var help = cli.Help{
	About:   "agent answers one question, and runs the local tools that the model calls on the way.",
	Example: `agent -prompt "What is 1234 times 5678?"`,
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Question", Flags: "prompt"},
	),
}

func main() {
	model.Main(help, func(ctx context.Context) error {
		return model.WithEngine(ctx, func(e *engine.Engine) error { return answer(ctx, e) })
	})
}

func answer(ctx context.Context, e *engine.Engine) error {
	messages := []chat.Message{{Role: "user", Content: *prompt}}
	req := engine.Request{MaxTokens: maxTokens, Template: chat.TemplateOptions{Tools: tools}}
	for range maxTurns {
		reply, summary, err := engine.Collect(e.Chat(ctx, messages, req))
		switch {
		case err != nil:
			return err
		case summary.FinishReason == speculative.FinishLength: // so a call may be incomplete
			return errors.New("the model's turn was too long, and was cut off")
		case len(reply.ToolCalls) == 0:
			_, err := fmt.Println(reply.Content)
			return err
		}
		messages = append(messages, reply)
		for _, call := range reply.ToolCalls {
			result, err := run(call)
			if err != nil {
				result = "error: " + err.Error() // which the model may put right
			}
			fmt.Fprintf(os.Stderr, "[%s(%s) = %s]\n", call.Name, call.Arguments, result)
			messages = append(messages, chat.Message{Role: "tool", ToolCallID: call.ID, Content: result})
		}
	}
	return fmt.Errorf("there was no answer in %d turns", maxTurns)
}
