// Command build compiles the stand-in for cuda or hip, or the recorder, and prints its libraries as JSON.
// Tests outside backend run it, since they cannot import the stand-in.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"

	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	controls "github.com/eaglet/eaglet/internal/testkit/standin"
)

func main() {
	flag.Parse()
	build := func() (controls.Libraries, error) { return standin.Build(flag.Arg(0)) }
	if flag.Arg(0) == "recorder" {
		build = standin.BuildRecorder
	}
	built, err := build()
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(built)
	}
	if err != nil {
		log.Fatal(err)
	}
}
