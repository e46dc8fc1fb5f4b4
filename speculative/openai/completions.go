package openai

import (
	"cmp"
	"context"
	"iter"
	"math"
	"net/http"

	"github.com/eaglet/eaglet/speculative/engine"
)

// defaultCompletionTokens is OpenAI's, since a raw prompt may never come to an end token.
const defaultCompletionTokens = 16

// A prompt has ids, or else is text.
type prompt struct {
	text string
	ids  []int
}

func (h *handler) completions(out responder, r *http.Request) error {
	body, err := h.readBody(out, r)
	if err != nil {
		return err
	}
	j := job{settings: h.readSettings(body), promptField: "prompt", idPrefix: "cmpl-", object: "text_completion"}
	prompts, echo, request := h.readPrompts(body), body.flag("echo"), &j.request
	if len(prompts)*j.n > h.opts.MaxChoices {
		body.invalid("prompt", "has %d prompts and n is %d; their product is limited to %d", len(prompts), j.n, h.opts.MaxChoices)
	}
	request.Logprobs = body.integer("logprobs", 0, maxTopLogprobs, &request.TopLogprobs)
	request.PromptLogprobs = echo && request.Logprobs
	request.MaxTokens = cmp.Or(h.info.Defaults.MaxTokens, defaultCompletionTokens)
	body.integer("max_tokens", 0, math.MaxInt, &request.MaxTokens)
	body.integer("max_completion_tokens", 1, math.MaxInt, &request.MaxTokens)
	// The engine always picks one token, so that is thrown away.
	promptOnly := request.MaxTokens == 0
	if request.MaxTokens = max(request.MaxTokens, 1); promptOnly && !echo {
		body.invalid("max_tokens", "may be 0 only with echo")
	}
	body.only(map[string]string{"suffix": `""`, "add_special_tokens": "true"})
	if err := body.err(); err != nil {
		return err
	}

	for _, p := range prompts {
		generate := func(ctx context.Context, request engine.Request) iter.Seq2[engine.Delta, error] {
			if p.ids != nil {
				return h.engine.GenerateTokens(ctx, p.ids, request)
			}
			return h.engine.Generate(ctx, p.text, request)
		}
		for range j.n {
			f := &completionFormatter{index: len(j.choices), prompt: p, echo: echo, logprobs: request.Logprobs, promptOnly: promptOnly, speller: h.speller}
			j.choices = append(j.choices, choice{generate: generate, format: f.format, discard: promptOnly})
		}
	}
	return h.answer(out, r, j)
}

func (h *handler) readPrompts(body object) (prompts []prompt) {
	var text string
	var texts []*string
	var ids []whole
	var lists [][]whole
	body.require("prompt")
	switch {
	case body.try("prompt", &text):
		prompts = []prompt{{text: text}}
	case body.try("prompt", &ids):
		prompts = []prompt{h.promptOf(body, ids)}
	case body.try("prompt", &texts):
		for _, text := range texts {
			if text == nil {
				body.invalid("prompt", "has a null")
				break
			}
			prompts = append(prompts, prompt{text: *text})
		}
	case body.read("prompt", "a string, a list of token ids, or a list of either", &lists):
		for _, ids := range lists {
			prompts = append(prompts, h.promptOf(body, ids))
		}
	}
	return prompts
}

func (h *handler) promptOf(body object, ids []whole) prompt {
	if len(ids) == 0 {
		body.invalid("prompt", "must not be empty")
	}
	return prompt{ids: body.tokenIDs("prompt", ids, h.info.Vocabulary)}
}
