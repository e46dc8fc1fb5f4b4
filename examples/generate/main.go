// Command generate streams a model's answer to one prompt, and reports its speed.
// With no flags it downloads SmolLM2-1.7B-Instruct and a smaller sibling to draft for it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"os"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

const defaultMaxTokens = 256

var (
	model = cli.ModelFlags()

	prompt     = flag.String("prompt", "Write a Python function that checks whether a number is prime, and explain how it works.", "the user's message; without this flag, standard input is read if it is a pipe or a file")
	promptFile = flag.String("prompt-file", "", "read the prompt from this `file`, or from standard input if it is -")
	raw        = flag.Bool("raw", false, "continue the prompt as it is, without the chat template")
	promptIDs  = flag.String("prompt-ids", "", "the prompt as token `ids` separated by commas; a model without a tokenizer answers in ids")
	schema     = flag.String("schema", "", "a `file` with a JSON Schema that the answer must match; describe the answer in the prompt too, since\n"+
		"only Kimi K3 is shown the schema")
	prediction = flag.String("prediction", "", "a `file` that the answer will mostly repeat, such as one that it edits; it changes only the speed")

	maxTokens   = flag.Int("max-tokens", 0, "the most tokens of output (default: from generation_config.json, else 256)")
	temperature = flag.Float64("temperature", 0, "the sampling temperature; 0 is greedy (default: from generation_config.json, else 0)")
	topP        = flag.Float64("top-p", 0, "sample from the likeliest tokens whose probabilities add up to this (default: from\n"+
		"generation_config.json, else all)")
	topK = flag.Int("top-k", 0, "sample from this many of the likeliest tokens; 0 means all (default: from generation_config.json,\n"+
		"else all)")
	seed       = flag.Uint64("seed", 0, "the seed that makes sampling repeatable (default: random)")
	ignoreEnd  = flag.Bool("ignore-eos", false, "keep generating after the model's end tokens")
	asJSON     = flag.Bool("json", false, "print one JSON object instead of streaming")
	stops      []string
	imageFiles []string
)

var help = cli.Help{
	About: "generate streams a model's answer to one prompt, and reports its speed.",
	Example: `generate -prompt "Why is the sky blue?"
(echo "Add comments to this code."; cat main.go) | generate -prediction main.go -max-tokens 2000`,
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Prompt", Flags: "prompt prompt-file image raw prompt-ids prediction"},
		cli.Group{Title: "Output", Flags: "max-tokens stop ignore-eos schema json"},
		cli.Group{Title: "Sampling", Flags: "temperature top-p top-k seed"},
	),
	Notes: `Standard input:

    Without a prompt flag, generate reads all the input that its shell gave it with | or <, and fails if
    that is empty. Input that it only inherited, as from a script or ssh, is used if text begins within
    10 seconds (1 second under MPI). Otherwise generate says that it uses the default prompt, and fails
    if text comes later. Outside Linux, input counts as inherited unless standard error is a terminal.
    In a script that passes its input on, use -prompt-file - to wait for it.

    A prompt or a prediction may have up to 16 MiB. A byte-order mark and the final newline are dropped,
    and CRLF becomes LF.`,
}

func main() {
	flag.Func("stop", "end the output before this `text`; may be repeated", func(text string) error {
		stops = append(stops, text)
		return nil
	})
	flag.Func("image", "show the model this PNG, JPEG, WebP or GIF `file` before the prompt; may be repeated", func(path string) error {
		imageFiles = append(imageFiles, path)
		return nil
	})
	model.Main(help, run)
}

func run(ctx context.Context) error {
	ids, err := checkFlags()
	if err != nil {
		return err
	}
	var format cli.Schema
	if cli.IsSet("schema") {
		if format, err = cli.ReadSchema(*schema); err != nil {
			return err
		}
	}
	var predicted string
	if cli.IsSet("prediction") {
		if predicted, err = readFile(ctx, *prediction); err != nil {
			return err
		}
	}
	images, err := readImages(ctx)
	if err != nil {
		return err
	}
	if len(images) > 0 && !cli.IsSet("prompt") {
		*prompt = "Describe what you see." // the default, which standard input may replace
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	if *prompt, err = readPrompt(ctx, abort); err != nil {
		return err
	}
	err = model.WithEngine(ctx, func(e *engine.Engine) error {
		req := request(e.Info().Defaults)
		req.Grammar, req.Prediction = format.Grammar, predicted
		if format.Grammar != nil {
			req.Template.ResponseFormat = &chat.ResponseFormat{Schema: format.Text}
		}
		return generate(ctx, e, ids, images, req)
	})
	if cause := context.Cause(ctx); errors.Is(cause, errLatePrompt) {
		return cause
	}
	return err
}

func generate(ctx context.Context, e *engine.Engine, ids []int, images []chat.Part, req engine.Request) error {
	var deltas iter.Seq2[engine.Delta, error]
	switch {
	case ids != nil:
		deltas = e.GenerateTokens(ctx, ids, req)
	case *raw:
		deltas = e.Generate(ctx, *prompt, req)
	case len(images) > 0:
		deltas = e.Chat(ctx, []chat.Message{{Role: "user", Parts: append(images, chat.Part{Text: *prompt})}}, req)
	default:
		deltas = e.Chat(ctx, []chat.Message{{Role: "user", Content: *prompt}}, req)
	}
	if *asJSON {
		return printJSON(deltas)
	}
	_, noTokenizer := e.Tokenizer()
	return stream(deltas, noTokenizer != nil)
}

// checkFlags returns the prompt's ids, if it was given that way.
func checkFlags() ([]int, error) {
	if err := (speculative.Sampling{Temperature: *temperature, TopP: *topP, TopK: *topK}).Check(1); err != nil {
		return nil, err
	}
	switch {
	case cli.IsSet("max-tokens") && *maxTokens < 1:
		return nil, fmt.Errorf("-max-tokens is %d; it must be at least 1", *maxTokens)
	case cli.IsSet("top-p") && *topP == 0:
		return nil, errors.New("-top-p is 0; it must be above 0 and at most 1")
	case cli.IsSet("schema") && (len(stops) > 0 || *ignoreEnd):
		return nil, errors.New("-schema cannot go with -stop or -ignore-eos, since the answer is one whole value")
	case cli.IsSet("prompt-file") && (cli.IsSet("prompt") || cli.IsSet("prompt-ids")):
		return nil, errors.New("-prompt-file cannot go with -prompt or -prompt-ids")
	case len(imageFiles) > 0 && (*raw || cli.IsSet("prompt-ids")):
		return nil, errors.New("-image cannot go with -raw or -prompt-ids, since the chat template places it")
	case *prediction == "-" && (*promptFile == "-" || !slices.ContainsFunc([]string{"prompt", "prompt-file", "prompt-ids"}, cli.IsSet)):
		return nil, errors.New("standard input cannot hold both the prompt and the prediction")
	case !cli.IsSet("prompt-ids"):
		return nil, nil
	case cli.IsSet("prompt"):
		return nil, errors.New("give -prompt or -prompt-ids, not both")
	}
	ids, err := cli.Ints(*promptIDs)
	if err != nil {
		return nil, fault.In(err, "-prompt-ids")
	}
	return ids, nil
}

// request starts from the model's defaults, and applies the flags that were given.
func request(defaults engine.Defaults) engine.Request {
	sampling := defaults.Sampling
	cli.Override(&sampling.Temperature, "temperature", *temperature)
	cli.Override(&sampling.TopP, "top-p", *topP)
	cli.Override(&sampling.TopK, "top-k", *topK)
	cli.Override(&sampling.Seed, "seed", *seed)
	if sampling.Temperature == 0 && !cli.IsSet("temperature") && slices.ContainsFunc([]string{"top-p", "top-k", "seed"}, cli.IsSet) {
		fmt.Fprintln(os.Stderr, "note: this model is greedy by default, so -top-p, -top-k and -seed need a -temperature")
	}
	req := engine.Request{Sampling: &sampling, MaxTokens: *maxTokens, Stop: stops, IgnoreEnd: *ignoreEnd, Logprobs: *asJSON}
	if cmp.Or(*maxTokens, defaults.MaxTokens, defaults.MaxLength) == 0 {
		req.MaxTokens = defaultMaxTokens
	}
	return req
}
