package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
)

type dataSet struct {
	name    string
	prompts []*prompt
}

type prompt struct {
	text   string
	tokens []int                 // with the chat template, known once the engine has answered
	runs   [][]speculative.Stats // by repeat, then by contender
}

var builtIn = dataSet{"built-in", []*prompt{
	{text: "Explain to a ten-year-old why the sky is blue."},
	{text: "A train covers 180 km in 2.5 hours, then 90 km in 1.5 hours. What is its average speed? Show your steps."},
	{text: "Write a Python function that merges two sorted lists, with a docstring."},
}}

// readDataSet takes FILE, or FILE#LINES with lines counted from 1.
func readDataSet(argument string) (dataSet, error) {
	path, chosen := argument, []int(nil)
	if i := strings.LastIndex(argument, "#"); i >= 0 {
		if numbers, err := cli.Ints(argument[i+1:]); err == nil {
			path, chosen = argument[:i], numbers
		}
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return dataSet{}, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), saved)
	if err != nil {
		return dataSet{}, err
	}
	lines := bytes.Split(text, []byte("\n"))
	if chosen == nil {
		for i, line := range lines {
			if len(bytes.TrimSpace(line)) > 0 {
				chosen = append(chosen, i+1)
			}
		}
	}
	set := dataSet{name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))}
	for _, number := range chosen {
		if number < 1 || number > len(lines) {
			return dataSet{}, fmt.Errorf("there is no line %d", number)
		}
		p, err := parsePrompt(lines[number-1])
		if err != nil {
			return dataSet{}, fmt.Errorf("line %d: %w", number, err)
		}
		set.prompts = append(set.prompts, p)
	}
	if len(set.prompts) == 0 {
		return dataSet{}, fmt.Errorf("%s has no prompts", path)
	}
	return set, nil
}

func parsePrompt(line []byte) (*prompt, error) {
	var fields struct {
		Prompt string   `json:"prompt"`
		Turns  []string `json:"turns"`
	}
	if err := json.Unmarshal(line, &fields); err != nil {
		return nil, err
	}
	if len(fields.Turns) > 0 {
		fields.Prompt = fields.Turns[0]
	}
	if fields.Prompt == "" {
		return nil, errors.New(`neither "turns" nor "prompt" holds any text`)
	}
	return &prompt{text: fields.Prompt}, nil
}
