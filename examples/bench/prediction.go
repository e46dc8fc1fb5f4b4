package main

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/speculative/engine"
)

// unpredicted names the contender that has the draft, and answers the same prompts without their predictions.
const unpredicted = "unpredicted"

var overUnpredicted = column{"over_unpredicted", "over unpredicted", 3, true}

// parsePrediction returns a line's "predicted_output". Data sets give the name "prediction" to other things.
func parsePrediction(line []byte) (string, error) {
	var fields struct {
		Text string `json:"predicted_output"`
	}
	if json.Unmarshal(line, &fields) != nil {
		return "", errors.New(`its "predicted_output" is not a string`)
	}
	return fields.Text, nil
}

// hasPredictions reports whether the data sets have any, and are what is timed.
func hasPredictions() bool {
	return chosenModes() == nil && slices.ContainsFunc(allPrompts(), func(p *prompt) bool { return p.prediction != "" })
}

// halfwayText returns the longest text that consists of a prompt and half of its prediction, or nil if there are no
// predictions. It leaves room in the context for the largest pass.
func halfwayText(e *engine.Engine) (longest []int, err error) {
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return nil, err
	}
	for _, p := range allPrompts() {
		predicted, err := tokenizer.EncodeBare(p.prediction)
		if err != nil {
			return nil, err
		}
		if text := slices.Concat(p.tokens, predicted[:min(len(predicted), *maxTokens)/2]); len(predicted) > 0 && len(text) > len(longest) {
			longest = text
		}
	}
	return longest[:max(min(len(longest), e.Info().MaxContext-64), 0)], nil
}
