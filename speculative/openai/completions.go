package openai

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// defaultCompletionTokens is OpenAI's default. One is needed because a raw prompt may never lead to an end token.
const defaultCompletionTokens = 16

func (h *handler) completions(r *serving.Request) (serving.Reply, error) {
	body := r.Body
	j := h.readSettings(r, "prompt")
	prompts, echo, request := h.readPrompts(body, j.N), body.Flag("echo"), &j.Request
	request.Logprobs = body.Integer("logprobs", 0, maxTopLogprobs, &request.TopLogprobs)
	request.PromptLogprobs = echo && request.Logprobs
	if defaults := h.Info.Defaults; cmp.Or(defaults.MaxTokens, defaults.MaxLength) == 0 {
		request.MaxTokens = defaultCompletionTokens
	}
	limited := body.Integer("max_tokens", 0, math.MaxInt, &request.MaxTokens)
	body.Integer("max_completion_tokens", 1, math.MaxInt, &request.MaxTokens)
	promptOnly := limited && request.MaxTokens == 0
	if promptOnly {
		request.MaxTokens = 1 // the engine always picks one token, which is thrown away
		if !echo {
			body.Invalid("max_tokens", "may be 0 only with echo")
		}
	}
	addSpecial := true
	body.Read("add_special_tokens", "true or false", &addSpecial)
	if j.Prediction != "" && len(prompts) > 1 {
		body.Invalid("prediction", "cannot be given with more than one prompt")
	}
	body.Only(map[string]string{"suffix": `""`})
	if err := j.Err(); err != nil {
		return nil, err
	}

	var choices []formatter
	for _, given := range prompts {
		given.bare = !addSpecial
		p, err := h.newRawPrompt(r, given, echo, *request)
		if err == nil && len(choices) == 0 { // the prompts share the grammar
			err = j.Compile(p.Prompt, false)
		}
		if err != nil {
			return nil, err
		}
		for i := range j.N {
			f := &completionFormatter{index: len(choices), prompt: p, logprobs: request.Logprobs, promptOnly: promptOnly, speller: h.speller}
			j.Choices, choices = append(j.Choices, serving.Choice{Generate: p.generator(i), Discard: promptOnly}), append(choices, f.format)
		}
	}
	return h.answer(j, "cmpl-", "text_completion", choices), nil
}

// readPrompts reads a string, a list of token ids, or a list of either. Each will have n choices.
func (h *handler) readPrompts(body serving.Object, n int) (prompts []givenPrompt) {
	var text string
	var ids []pyjson.Whole
	var items []json.RawMessage
	body.Require("prompt")
	switch {
	case body.Try("prompt", &text):
		return []givenPrompt{{text: text}}
	case body.Try("prompt", &ids):
		return []givenPrompt{h.promptOf(body, ids)}
	}
	const want = "a string, a list of token ids, or a list of either"
	if body.Read("prompt", want, &items) && len(items)*n > h.MaxChoices && (items[0][0] == '"' || items[0][0] == '[') {
		body.Invalid("prompt", "has %d prompts and n is %d; their product is limited to %d", len(items), n, h.MaxChoices)
	}
	for i := 0; i < len(items) && !body.Failed(); i++ {
		switch item := items[i]; {
		case string(item) == "null":
			body.Invalid("prompt", "has a null")
		case json.Unmarshal(item, &text) == nil:
			prompts = append(prompts, givenPrompt{text: text})
		case json.Unmarshal(item, &ids) == nil:
			prompts = append(prompts, h.promptOf(body, ids))
		default:
			body.Invalid("prompt", "must be %s", want)
		}
	}
	return prompts
}

func (h *handler) promptOf(body serving.Object, ids []pyjson.Whole) givenPrompt {
	if len(ids) == 0 {
		body.Invalid("prompt", "must not be empty")
	}
	return givenPrompt{ids: body.TokenIDs("prompt", ids, h.Info.Vocabulary)}
}
