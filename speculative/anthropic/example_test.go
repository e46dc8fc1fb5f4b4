package anthropic_test

import (
	"context"
	"log"
	"net/http"

	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// One engine can answer the clients of both makers. Anthropic's take http://127.0.0.1:8000 as their base URL.
func ExampleNewHandler() {
	e, err := engine.Open(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	mux, messages := http.NewServeMux(), anthropic.NewHandler(e, anthropic.Options{Model: "smol"})
	mux.Handle("/", openai.NewHandler(e, openai.Options{Model: "smol"}))
	mux.Handle("/v1/messages", messages)
	mux.Handle("/v1/messages/", messages)
	log.Print(http.ListenAndServe("127.0.0.1:8000", mux), e.Close())
}
