package openai

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// defaultCompletionTokens is OpenAI's, since a raw prompt may never come to an end token.
const defaultCompletionTokens = 16

func (h *handler) completions(r incoming) (func(responder) error, error) {
	body := r.body
	j := job{settings: h.readSettings(r), promptField: "prompt", idPrefix: "cmpl-", object: "text_completion"}
	prompts, echo, request := h.readPrompts(body, j.n), body.flag("echo"), &j.request
	request.Logprobs = body.integer("logprobs", 0, maxTopLogprobs, &request.TopLogprobs)
	request.PromptLogprobs = echo && request.Logprobs
	if defaults := h.info.Defaults; cmp.Or(defaults.MaxTokens, defaults.MaxLength) == 0 {
		request.MaxTokens = defaultCompletionTokens
	}
	limited := body.integer("max_tokens", 0, math.MaxInt, &request.MaxTokens)
	body.integer("max_completion_tokens", 1, math.MaxInt, &request.MaxTokens)
	promptOnly := limited && request.MaxTokens == 0
	if promptOnly {
		request.MaxTokens = 1 // the engine always picks one token, which is thrown away
		if !echo {
			body.invalid("max_tokens", "may be 0 only with echo")
		}
	}
	body.only(map[string]string{"suffix": `""`, "add_special_tokens": "true"})
	if err := body.err(); err != nil {
		return nil, err
	}

	for _, given := range prompts {
		p, err := h.newRawPrompt(r, given, echo, *request)
		if err == nil && len(j.choices) == 0 { // the prompts share the grammar
			err = j.compile(r, p.Prompt, nil)
		}
		if err != nil {
			return nil, err
		}
		for i := range j.n {
			f := &completionFormatter{index: len(j.choices), prompt: p, logprobs: request.Logprobs, promptOnly: promptOnly, speller: h.speller}
			j.choices = append(j.choices, choice{generate: p.generator(i), format: f.format, discard: promptOnly})
		}
	}
	return h.answer(r, j), r.held.grow(j.biasBytes())
}

// readPrompts reads a string, a list of token ids, or a list of either. Each will have n choices.
func (h *handler) readPrompts(body object, n int) (prompts []givenPrompt) {
	var text string
	var ids []pyjson.Whole
	var items []json.RawMessage
	body.require("prompt")
	switch {
	case body.try("prompt", &text):
		return []givenPrompt{{text: text}}
	case body.try("prompt", &ids):
		return []givenPrompt{h.promptOf(body, ids)}
	}
	const want = "a string, a list of token ids, or a list of either"
	if body.read("prompt", want, &items) && len(items)*n > h.opts.MaxChoices && (items[0][0] == '"' || items[0][0] == '[') {
		body.invalid("prompt", "has %d prompts and n is %d; their product is limited to %d", len(items), n, h.opts.MaxChoices)
	}
	for i := 0; i < len(items) && !body.failed(); i++ {
		switch item := items[i]; {
		case string(item) == "null":
			body.invalid("prompt", "has a null")
		case json.Unmarshal(item, &text) == nil:
			prompts = append(prompts, givenPrompt{text: text})
		case json.Unmarshal(item, &ids) == nil:
			prompts = append(prompts, h.promptOf(body, ids))
		default:
			body.invalid("prompt", "must be %s", want)
		}
	}
	return prompts
}

func (h *handler) promptOf(body object, ids []pyjson.Whole) givenPrompt {
	if len(ids) == 0 {
		body.invalid("prompt", "must not be empty")
	}
	return givenPrompt{ids: body.tokenIDs("prompt", ids, h.info.Vocabulary)}
}
