package engine_test

import (
	"context"
	"fmt"
	"log"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func Example() {
	ctx := context.Background()
	e, err := engine.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{Draft: "HuggingFaceTB/SmolLM2-135M-Instruct"})
	if err != nil {
		log.Fatal(err)
	}
	for delta, err := range e.Chat(ctx, []chat.Message{{Role: "user", Content: "Why is the sky blue?"}}, engine.Request{}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(delta.Text)
	}
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}
