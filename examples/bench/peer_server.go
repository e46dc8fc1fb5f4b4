package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os/exec"
	"time"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A peerServer runs one peer at one setting.
type peerServer struct {
	name   string
	url    string
	log    bytes.Buffer // readable once exited is closed
	exited chan struct{}
}

// loopback ignores proxy variables.
var loopback = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func startServer(ctx context.Context, path string, arguments []string) (*peerServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if err := listener.Close(); err != nil {
		return nil, err
	}
	s := &peerServer{url: "http://127.0.0.1:" + port, exited: make(chan struct{})}
	command := exec.CommandContext(ctx, path, append(arguments, "--host", "127.0.0.1", "--port", port)...)
	command.Stdout, command.Stderr = &s.log, &s.log
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() {
		fmt.Fprintln(&s.log, command.Wait())
		close(s.exited)
	}()
	return s, nil
}

func (s *peerServer) awaitHealth(ctx context.Context) error {
	for s.call(ctx, http.MethodGet, "/health", nil, new(any)) != nil {
		select {
		case <-s.exited:
			const tail = 1000
			return fmt.Errorf("llama-server ended; its last output was:\n%s", s.log.Bytes()[max(s.log.Len()-tail, 0):])
		case <-time.After(200 * time.Millisecond):
		}
	}
	return nil
}

// answer turns off the server's default filters, so that it samples from the distribution that we do.
func (s *peerServer) answer(ctx context.Context, prompt []int, r engine.Request, reuse bool) (speculative.Stats, error) {
	var response struct {
		Truncated bool
		Timings   struct {
			Prompt      int     `json:"prompt_n"` // without those reused
			PromptMS    float64 `json:"prompt_ms"`
			PredictedMS float64 `json:"predicted_ms"`
			Predicted   int     `json:"predicted_n"`
			Drafted     int     `json:"draft_n"`
			Accepted    int     `json:"draft_n_accepted"`
		}
	}
	request := map[string]any{
		"prompt": prompt, "n_predict": r.MaxTokens, "ignore_eos": r.IgnoreEnd, "cache_prompt": reuse,
		"temperature": r.Sampling.Temperature, "seed": r.Sampling.Seed % math.MaxInt32,
		"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1,
	}
	if r.Grammar != nil {
		request["json_schema"] = schema.Text
	}
	err := s.complete(ctx, request, &response)
	t := response.Timings
	if err == nil && response.Truncated {
		err = fmt.Errorf("%s ran out of context", s.name)
	} else if err == nil && t.Predicted < 1 {
		err = fmt.Errorf("%s gave no timings", s.name)
	}
	return speculative.Stats{
		Reused: max(len(prompt)-t.Prompt, 0), Rounds: t.Predicted - 1 - t.Accepted, Drafted: t.Drafted, Accepted: t.Accepted,
		PrefillTime: time.Duration(t.PromptMS * 1e6), DecodeTime: time.Duration(t.PredictedMS * 1e6),
	}, err
}

// logprobs returns those of every token after a text, before any sampling.
func (s *peerServer) logprobs(ctx context.Context, text []int, vocabulary int) ([]float64, error) {
	var response struct {
		Tokens []struct {
			Top []struct {
				ID      int
				Logprob float64
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	// The server reports nothing for a token that ends inside a character, so the bias has it pick a letter.
	err := s.complete(ctx, map[string]any{
		"prompt": text, "n_predict": 1, "n_probs": vocabulary, "cache_prompt": true, "temperature": 0, "logit_bias": [][]any{{"a", 1000}},
	}, &response)
	if err != nil {
		return nil, err
	}
	if len(response.Tokens) != 1 || len(response.Tokens[0].Top) != vocabulary {
		return nil, fmt.Errorf("%s did not give a probability for each of the reference's %d tokens", s.name, vocabulary)
	}
	logprobs := make([]float64, vocabulary)
	for _, token := range response.Tokens[0].Top {
		if token.ID < 0 || token.ID >= vocabulary {
			return nil, fmt.Errorf("%s has a token %d, and the reference only %d tokens", s.name, token.ID, vocabulary)
		}
		// Its probabilities are float32, and it gives the least float as the logarithm of one that underflows.
		logprobs[token.ID] = max(token.Logprob, math.Log(math.SmallestNonzeroFloat32))
	}
	return logprobs, nil
}

func (s *peerServer) complete(ctx context.Context, request map[string]any, result any) error {
	body, err := json.Marshal(request)
	if err == nil {
		err = s.call(ctx, http.MethodPost, "/completion", body, result)
	}
	if err != nil {
		return fmt.Errorf("%s failed: %w", s.name, err)
	}
	return nil
}

func (s *peerServer) call(ctx context.Context, method, path string, body []byte, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := loopback.Do(request)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %s (%s)", response.Status, text)
	}
	return json.Unmarshal(text, result)
}
