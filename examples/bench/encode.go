package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// encodePrompts sets the tokens of every data set's prompts, so that none can fail hours into a run.
func encodePrompts(e *engine.Engine) error {
	template, err := e.Template()
	if err != nil {
		return err
	}
	for _, p := range allPrompts() {
		if p.hasImages() {
			if err := p.encodeWithImages(e); err != nil {
				return fault.In(err, "%s", p.place)
			}
			continue
		}
		if p.tokens, err = template.Encode(p.messages, chat.TemplateOptions{}); err != nil {
			return fault.In(err, "%s", p.place)
		}
		if *maxPrompt > 0 {
			p.tokens = cutMiddle(p.tokens, *maxPrompt)
		}
		if limit := e.Info().MaxContext; len(p.tokens) >= limit {
			return fault.In(fmt.Errorf("its %d tokens fill the context of %d; see -max-prompt-tokens", len(p.tokens), limit), "%s", p.place)
		}
	}
	return nil
}

// cutMiddle keeps both ends, which hold the template's markers and usually the question.
func cutMiddle(tokens []int, most int) []int {
	if len(tokens) <= most {
		return tokens
	}
	return slices.Concat(tokens[:most/2], tokens[len(tokens)-(most-most/2):])
}

// exactSet makes a data set of one prompt with so many tokens, and room for an answer.
func exactSet(e *engine.Engine, tokens, answer int) (dataSet, error) {
	if limit := e.Info().MaxContext; tokens > limit-answer {
		return dataSet{}, fmt.Errorf("a prompt of %d tokens and an answer of %d exceed the context of %d", tokens, answer, limit)
	}
	text, err := longMessage(e, tokens)
	if err != nil {
		return dataSet{}, err
	}
	template, err := e.Template()
	if err != nil {
		return dataSet{}, err
	}
	ids, err := template.Encode(userMessage(text+"Describe all of the above in detail."), chat.TemplateOptions{})
	if err != nil {
		return dataSet{}, err
	}
	if len(ids) < tokens {
		return dataSet{}, fmt.Errorf("the chat template left %d of a prompt's %d tokens", len(ids), tokens)
	}
	name := fmt.Sprintf("%d tokens", tokens)
	return dataSet{name: name, prompts: []*prompt{{place: "the prompt of " + name, tokens: cutMiddle(ids, tokens)}}}, nil
}

// longMessage joins prompts until they have at least so many tokens.
func longMessage(e *engine.Engine, tokens int) (string, error) {
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return "", err
	}
	var text strings.Builder
	prompts := allPrompts()
	for used, have := 0, 0; have < tokens; {
		// Tokens may merge where prompts meet, so the sum of the parts is only an estimate.
		for ; have < tokens; used++ {
			if used == len(prompts) {
				progress("the prompts are too few for %d tokens and will repeat, which makes a draft look better than it is", tokens)
			}
			messages := prompts[used%len(prompts)].messages
			part := textOf(messages[len(messages)-1]) + "\n\n"
			ids, err := tokenizer.EncodeBare(part)
			if err != nil {
				return "", err
			}
			text.WriteString(part)
			have += max(len(ids), 1)
		}
		ids, err := tokenizer.EncodeBare(text.String())
		if have = len(ids); err != nil || have == 0 {
			return text.String(), err
		}
	}
	return text.String(), nil
}
