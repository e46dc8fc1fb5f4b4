package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/eaglet/eaglet/speculative/chat"
)

// The tools are strict, so the arguments of a complete call follow these schemas.
var tools = []chat.Tool{{
	Name: "calculate", Description: "Add, subtract, multiply or divide two numbers.", Strict: new(true),
	Parameters: json.RawMessage(`{"type": "object", "required": ["a", "operator", "b"], "additionalProperties": false,
		"properties": {"a": {"type": "number"}, "operator": {"enum": ["+", "-", "*", "/"]}, "b": {"type": "number"}}}`),
}, {
	Name: "weekday", Description: "Find the day of the week of a date.", Strict: new(true),
	Parameters: json.RawMessage(`{"type": "object", "required": ["date"], "additionalProperties": false,
		"properties": {"date": {"type": "string", "format": "date"}}}`),
}}

func run(call chat.ToolCall) (string, error) {
	var arguments struct {
		A, B           float64
		Operator, Date string
	}
	if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
		return "", err
	}
	switch call.Name {
	case "calculate":
		return calculate(arguments.A, arguments.Operator, arguments.B)
	case "weekday":
		date, err := time.Parse(time.DateOnly, arguments.Date)
		return date.Weekday().String(), err
	}
	return "", fmt.Errorf("there is no tool %q", call.Name)
}

func calculate(a float64, operator string, b float64) (string, error) {
	result, known := map[string]float64{"+": a + b, "-": a - b, "*": a * b, "/": a / b}[operator]
	if !known || operator == "/" && b == 0 {
		return "", errors.New("the result is not defined")
	}
	return strconv.FormatFloat(result, 'f', -1, 64), nil
}
