package main

import (
	"errors"
	"flag"

	"github.com/eaglet/eaglet/examples/internal/cli"
)

// unconstrained names the contender that answers the same prompts without the schema.
const unconstrained = "unconstrained"

var (
	schemaPath = flag.String("schema", "", "a `file` with a JSON Schema that answers to the data sets must follow; eaglet is also timed without it, as \"unconstrained\"")

	overUnconstrained = column{"over_unconstrained", "over unconstrained", 3, true}

	schema cli.Schema
)

func readSchema() (err error) {
	if *schemaPath == "" {
		return nil
	}
	if *ignoreEnd || chosenModes() != nil {
		return errors.New("-schema times whole answers to data sets, so leave out -ignore-eos and the flags that measure something else")
	}
	schema, err = cli.ReadSchema(*schemaPath)
	return err
}
