package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// unconstrained names the contender that answers the same prompts without the schema.
const unconstrained = "unconstrained"

var (
	schemaPath = flag.String("schema", "", "a `file` with a JSON Schema that answers to the data sets must follow; adds our engine without it")

	overUnconstrained = column{"over_unconstrained", "over unconstrained", 3, true}

	// schema is zero without the flag.
	schema struct {
		text    json.RawMessage
		grammar *grammar.Grammar
	}
)

func readSchema() error {
	if *schemaPath == "" {
		return nil
	}
	if *ignoreEnd || chosenModes() != nil {
		return errors.New("-schema times whole answers to data sets, so leave out -ignore-eos and the flags that measure something else")
	}
	saved, err := os.ReadFile(*schemaPath)
	if err == nil {
		schema.text = pyjson.Text(saved)
		schema.grammar, err = grammar.Schema(schema.text)
	}
	if err != nil {
		return fmt.Errorf("-schema %s: %w", *schemaPath, err)
	}
	return nil
}
