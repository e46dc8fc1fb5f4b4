package openai_test

import (
	"context"
	"log"
	"net/http"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// Clients of this server take http://127.0.0.1:8000/llm/v1 as their base URL.
func ExampleNewHandler() {
	e, err := engine.Open(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/llm/", http.StripPrefix("/llm", openai.NewHandler(e, openai.Options{Model: "smol"})))
	log.Print(http.ListenAndServe("127.0.0.1:8000", mux), e.Close())
}
