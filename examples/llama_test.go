package examples_test

import (
	"encoding/json"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

type llamaRequest struct {
	Arguments []string // the server's
	Prompt    []int
	Predict   int             `json:"n_predict"`
	Probs     int             `json:"n_probs"`
	Reuse     bool            `json:"cache_prompt"`
	Schema    json.RawMessage `json:"json_schema,omitempty"`
	// These are nil where the server's defaults would apply.
	Temperature *float64
	Seed        *float64
	TopK        *float64 `json:"top_k"`
	TopP        *float64 `json:"top_p"`
	MinP        *float64 `json:"min_p"`
}

func valueOf(arguments []string, flag string) string {
	return arguments[slices.Index(arguments, flag)+1]
}

// serveAsLlama stands in for llama-server, and appends the requests to its model's file. It claims 10 tokens
// a second, 40 with a draft, and twice those with -rtr; 5 ms for any prompt; and that all tokens are equally likely.
func serveAsLlama(port string) error {
	milliseconds := 800
	if slices.Contains(os.Args, "-md") {
		milliseconds = 200
	}
	if slices.Contains(os.Args, "-rtr") {
		milliseconds /= 2
	}
	file, err := os.OpenFile(valueOf(os.Args, "-m"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	var writing sync.Mutex
	return http.ListenAndServe("127.0.0.1:"+port, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := llamaRequest{Arguments: os.Args}
		if json.NewDecoder(r.Body).Decode(&request) == nil {
			writing.Lock()
			defer writing.Unlock()
			_ = json.NewEncoder(file).Encode(request)
		}
		var top []any
		for id := range request.Probs {
			top = append(top, map[string]any{"id": id, "logprob": -math.Log(float64(request.Probs))})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{
			"timings":                  map[string]int{"prompt_n": len(request.Prompt), "prompt_ms": 5, "predicted_n": 9, "predicted_ms": milliseconds},
			"completion_probabilities": []any{map[string]any{"top_logprobs": top}},
		})
	}))
}

// mockPeer returns bench's flags for the stand-in as one peer, and a way to read what it was asked.
func mockPeer(t *testing.T, peer string) (flags []string, requests func() []llamaRequest) {
	self, err := os.Executable()
	require.NoError(t, err)
	file, err := os.Create(filepath.Join(t.TempDir(), "requests"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return []string{"-" + peer + "-server", self, "-" + peer + "-model", file.Name()}, func() (all []llamaRequest) {
		for decoder := json.NewDecoder(file); decoder.More(); {
			var request llamaRequest
			require.NoError(t, decoder.Decode(&request))
			all = append(all, request)
		}
		return all
	}
}
