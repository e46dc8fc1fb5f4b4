package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat"
)

type dataSet struct {
	name, path string
	prompts    []*prompt
}

type prompt struct {
	place    string         // for errors
	messages []chat.Message // of which the last is the user's
	tokens   []int          // with the chat template; see encodePrompts
	// prediction is the request's, for the speculative engine.
	prediction string
}

// allSets names the sum of the data sets.
const allSets = "all"

func userMessage(text string) []chat.Message { return []chat.Message{{Role: "user", Content: text}} }

var builtIn = dataSet{name: "built-in", prompts: []*prompt{
	{place: "built-in prompt 1", messages: userMessage("Explain to a ten-year-old why the sky is blue.")},
	{place: "built-in prompt 2", messages: userMessage("A train covers 180 km in 2.5 hours, then 90 km in 1.5 hours. What is its average speed? Show your steps.")},
	{place: "built-in prompt 3", messages: userMessage("Write a Python function that merges two sorted lists, with a docstring.")},
}}

func allPrompts() (prompts []*prompt) {
	for _, set := range dataSets {
		prompts = append(prompts, set.prompts...)
	}
	return prompts
}

// readDataSets reads the files, and gives each data set a distinct name.
func readDataSets(arguments []string) (sets []dataSet, err error) {
	if len(arguments) == 0 {
		return []dataSet{builtIn}, nil
	}
	taken := map[string]bool{allSets: len(arguments) > 1}
	for _, argument := range arguments {
		set, err := readDataSet(argument)
		if err != nil {
			return nil, err
		}
		for n, name := 2, set.name; taken[set.name]; n++ {
			set.name = fmt.Sprintf("%s (%d)", name, n)
		}
		sets, taken[set.name] = append(sets, set), true
	}
	return sets, nil
}

// readDataSet takes FILE, or FILE#LINES with lines counted from 1. If a file has that whole name, it is read whole.
// The file may be UTF-8, or UTF-16 with a byte-order mark. Blank lines are skipped.
func readDataSet(argument string) (dataSet, error) {
	path, chosen := argument, []int(nil)
	_, notAFile := os.Stat(argument)
	if i := strings.LastIndex(argument, "#"); i >= 0 && notAFile != nil {
		if numbers, err := cli.Ints(argument[i+1:]); err == nil {
			path, chosen = argument[:i], numbers
		}
	}
	saved, err := os.ReadFile(path)
	if err != nil && strings.Contains(path, "#") {
		err = fmt.Errorf("%w; lines are chosen as FILE#1,61", err)
	}
	if err != nil {
		return dataSet{}, err
	}
	lines := strings.Split(string(pyjson.Text(saved)), "\n")
	everyLine := chosen == nil
	for i, line := range lines {
		if lines[i] = strings.Trim(pyjson.Line(line), " \t\r"); everyLine && len(lines[i]) > 0 {
			chosen = append(chosen, i+1)
		}
	}
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	set := dataSet{name: strings.Join(strings.Fields(strings.ToValidUTF8(name, "?")), " "), path: path}
	for _, number := range chosen {
		place := fmt.Sprintf("line %d of %s", number, path)
		if number < 1 || number > len(lines) || len(lines[number-1]) == 0 {
			return dataSet{}, fmt.Errorf("%s is blank or not in the file", place)
		}
		line := []byte(lines[number-1])
		messages, err := parsePrompt(line, filepath.Dir(path))
		prediction, predictionErr := parsePrediction(line)
		if err := cmp.Or(err, predictionErr); err != nil {
			return dataSet{}, fault.In(err, "%s", place)
		}
		set.prompts = append(set.prompts, &prompt{place: place, messages: messages, prediction: prediction})
	}
	if len(set.prompts) == 0 {
		return dataSet{}, fmt.Errorf("%s has no prompts", path)
	}
	return set, nil
}

// parsePrompt takes the first of several turns, and a chat up to the user's last message.
// It reads only the field that it uses, since data sets give the others' names to other things.
// Images are found from dir.
func parsePrompt(line []byte, dir string) ([]chat.Message, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("it is not UTF-8")
	}
	var fields struct{ Prompt, Turns, Messages, Images json.RawMessage }
	if line[0] != '{' || json.Unmarshal(line, &fields) != nil {
		return nil, errors.New(`each line needs one JSON object with "turns", "prompt" or "messages"`)
	}
	var saved []savedMessage
	var turns []json.RawMessage
	switch {
	case json.Unmarshal(fields.Messages, &saved) == nil && len(saved) > 0:
	case json.Unmarshal(fields.Turns, &turns) == nil && len(turns) > 0:
		saved = []savedMessage{{"user", turns[0]}}
	case json.Unmarshal(fields.Prompt, &saved) != nil || len(saved) == 0 || saved[0].Role == "":
		saved = []savedMessage{{"user", fields.Prompt}}
	}
	for i, m := range slices.Backward(saved) {
		if m.Role != "user" && m.Role != "" {
			continue
		}
		messages, err := readMessages(saved[:i+1], dir)
		if err == nil {
			err = addImages(&messages[i], fields.Images, dir)
		}
		if err != nil || strings.TrimSpace(messages[i].Content) != "" || hasImage(messages[i]) {
			return messages, err
		}
	}
	return nil, errors.New(`it has no text from a user in a "prompt", a list of "turns" or a list of "messages"`)
}

type savedMessage struct {
	Role    string
	Content json.RawMessage
}

func readMessages(saved []savedMessage, dir string) (messages []chat.Message, err error) {
	for _, m := range saved {
		if !slices.Contains([]string{"system", "user", "assistant"}, m.Role) {
			return nil, fmt.Errorf("a message's role is %q; the choices are system, user and assistant", m.Role)
		}
		message, err := readMessage(m, dir)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	return messages, nil
}

// readMessage takes a string, or OpenAI's list of parts. It keeps the parts only if one is an image.
func readMessage(saved savedMessage, dir string) (m chat.Message, err error) {
	if m.Role = saved.Role; len(saved.Content) == 0 || json.Unmarshal(saved.Content, &m.Content) == nil {
		return m, nil
	}
	var parts []savedPart
	if json.Unmarshal(saved.Content, &parts) != nil {
		return m, errors.New("a message is neither a string nor a list of parts")
	}
	for _, saved := range parts {
		part, err := saved.read(dir)
		if err != nil {
			return m, err
		}
		m.Parts = append(m.Parts, part)
	}
	if !hasImage(m) {
		m.Content, m.Parts = textOf(m), nil
	}
	return m, nil
}

func textOf(m chat.Message) string {
	var text strings.Builder
	for _, part := range m.Parts {
		text.WriteString(part.Text)
	}
	return m.Content + text.String()
}
