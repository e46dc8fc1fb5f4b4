package engine_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func ExampleChatAs() {
	ctx := context.Background()
	e, err := engine.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	type booking struct {
		Name   string `json:"name"`
		City   string `json:"city" jsonschema:"where the hotel is"`
		Nights int    `json:"nights"`
	}
	messages := []chat.Message{{Role: "user", Content: "Ada Lovelace wants a room in Oslo for three nights."}}
	b, err := engine.ChatAs[booking](ctx, e, messages, engine.Request{MaxTokens: 200})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(b.Name, b.City, b.Nights)
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}

func ExampleCollect() {
	ctx := context.Background()
	e, err := engine.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var messages []chat.Message
	for _, question := range []string{"What is the capital of Norway?", "And of Sweden?"} {
		messages = append(messages, chat.Message{Role: "user", Content: question})
		reply, summary, err := engine.Collect(e.Chat(ctx, messages, engine.Request{}))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(reply.Content, summary.FinishReason)
		messages = append(messages, reply)
	}
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}

// A request gives its statistics even if the loop is left.
func ExampleRequest_ended() {
	ctx := context.Background()
	e, err := engine.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	req := engine.Request{Ended: func(s engine.Summary) { fmt.Println(len(s.Prompt), s.Stats.Rounds, s.Stats.DecodeTime) }}
	for delta, err := range e.Generate(ctx, "1, 2, 3,", req) {
		if err != nil {
			log.Fatal(err)
		}
		if fmt.Print(delta.Text); strings.Contains(delta.Text, "9") {
			break
		}
	}
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}
