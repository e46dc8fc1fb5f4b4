package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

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

// Requests from several goroutines run in one batch. Each can have a deadline of its own.
func Example_concurrent() {
	e, err := engine.Open(context.Background(), "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var group sync.WaitGroup
	for _, question := range []string{"Why is the sky blue?", "Why is the sea salty?"} {
		group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
			defer cancel()
			reply, _, err := engine.Collect(e.Chat(ctx, []chat.Message{{Role: "user", Content: question}}, engine.Request{}))
			switch {
			case errors.Is(err, context.DeadlineExceeded):
				fmt.Println("unfinished:", reply.Content)
			case err != nil:
				log.Print(err)
			default:
				fmt.Println(reply.Content)
			}
		})
	}
	group.Wait()
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}

// An image is one part of a message.
func ExampleEngine_Chat_image() {
	ctx := context.Background()
	file, err := os.ReadFile("photo.jpg")
	if err != nil {
		log.Fatal(err)
	}
	e, err := engine.Open(ctx, "moonshotai/Kimi-K2.6", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	question := chat.Message{Role: "user", Parts: []chat.Part{{Image: file}, {Text: "What is this?"}}}
	reply, _, err := engine.Collect(e.Chat(ctx, []chat.Message{question}, engine.Request{}))
	if err := errors.Join(err, e.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Content)
}
