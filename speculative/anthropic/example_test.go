package anthropic_test

import (
	"context"
	"log"
	"net/http"

	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// One engine can answer both OpenAI's clients and Anthropic's. The latter take http://127.0.0.1:8000 as their base URL.
func ExampleNewHandler() {
	e, err := engine.Open(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	opts := openai.Options{Model: "smol"}
	mux, messages := http.NewServeMux(), anthropic.NewHandler(e, opts)
	mux.Handle("/", openai.NewHandler(e, opts))
	mux.Handle("/v1/messages", messages)
	mux.Handle("/v1/messages/", messages)
	log.Print(http.ListenAndServe("127.0.0.1:8000", mux), e.Close())
}
