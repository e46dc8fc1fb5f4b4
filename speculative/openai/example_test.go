package openai_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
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

// An engine without a tokenizer takes prompts of token ids.
func ExampleNewHandler_tokens() {
	e, err := engine.New(&spectest.Target{}, engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/llm/", http.StripPrefix("/llm", openai.NewHandler(e, openai.Options{Model: "toy"})))

	response, body := httptest.NewRecorder(), strings.NewReader(`{"prompt": [1, 2, 3], "max_tokens": 4}`)
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/llm/v1/completions", body))
	var answer struct {
		Model string
		Usage map[string]any
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		log.Fatal(err)
	}
	fmt.Println(response.Code, answer.Model, answer.Usage["total_tokens"], e.Close())
	// Output: 200 toy 7 <nil>
}

// Clients of this server may name an image as file:///NAME. It serves the files of one folder, and nothing outside it.
func ExampleOptions_fetchImage() {
	e, err := engine.Open(context.Background(), "moonshotai/Kimi-K2.6", engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	handler := openai.NewHandler(e, openai.Options{
		FetchImage: func(_ context.Context, url string) (io.ReadCloser, error) {
			return os.OpenInRoot("/srv/pictures", strings.TrimPrefix(url, "file:///"))
		},
	})
	log.Print(http.ListenAndServe("127.0.0.1:8000", handler), e.Close())
}
