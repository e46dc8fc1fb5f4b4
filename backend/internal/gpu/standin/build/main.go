// Command build compiles the stand-in for cuda or hip, and prints its libraries as JSON.
// Tests outside backend run it, since they cannot import the stand-in.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"

	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
)

func main() {
	flag.Parse()
	built, err := standin.Build(flag.Arg(0))
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(built)
	}
	if err != nil {
		log.Fatal(err)
	}
}
