package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
)

// noDraft is the setting that runs llama.cpp without its draft.
const noDraft = "plain"

type llamaOptions struct{ server, model, draft, settings string }

func llamaFlags() *llamaOptions {
	o := new(llamaOptions)
	flag.StringVar(&o.server, "llama-server", "", "`path` of llama.cpp's llama-server, to run on loopback for comparison")
	flag.StringVar(&o.model, "llama-model", "", "the model as a GGUF `file`")
	flag.StringVar(&o.draft, "llama-draft", "", "the draft as a GGUF `file`")
	flag.StringVar(&o.settings, "llama-settings", "plain,3:0,7:0.5", "settings to try, each plain or most proposals:least probability")
	return o
}

func (o *llamaOptions) check() error {
	if (o.server == "") != (o.model == "") || o.server == "" && o.draft != "" {
		return errors.New("-llama-server and -llama-model go together, and -llama-draft needs both")
	}
	if o.draft == "" && cli.IsSet("llama-settings") {
		return errors.New("-llama-settings needs -llama-draft")
	}
	return nil
}

func (o *llamaOptions) chosenSettings() []string {
	switch {
	case o.server == "":
		return nil
	case o.draft == "":
		return []string{noDraft}
	}
	return strings.Split(o.settings, ",")
}

// start runs a server for each setting. They share the mapped model.
func (o *llamaOptions) start(ctx context.Context, threads int) (servers []*llamaServer, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	stop = func() {
		cancel()
		for _, s := range servers {
			<-s.exited
		}
	}
	add := func(name string, arguments ...string) error {
		slots := max(*concurrent, 1)
		arguments = append(arguments, "-c", strconv.Itoa(max(4096, 1024*slots)), "-np", strconv.Itoa(slots), "--cache-ram", "0")
		s, err := startLlama(ctx, o.server, append(arguments, "-m", o.model, "-t", strconv.Itoa(threads)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.name, servers = name, append(servers, s)
		return s.awaitHealth(ctx)
	}
	for _, setting := range o.chosenSettings() {
		var arguments []string
		if most, least, _ := strings.Cut(setting, ":"); setting != noDraft {
			arguments = []string{"--spec-type", "draft-simple", "-md", o.draft, "--spec-draft-n-max", most, "--spec-draft-p-min", cmp.Or(least, "0")}
		}
		if err = add("llama.cpp "+setting, arguments...); err != nil {
			break
		}
	}
	if err != nil {
		stop()
	}
	return servers, stop, err
}

type llamaServer struct {
	name   string
	url    string
	log    bytes.Buffer // readable once exited is closed
	exited chan struct{}
}

// loopback ignores proxy variables.
var loopback = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func startLlama(ctx context.Context, path string, arguments []string) (*llamaServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if err := listener.Close(); err != nil {
		return nil, err
	}
	s := &llamaServer{url: "http://127.0.0.1:" + port, exited: make(chan struct{})}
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

func (s *llamaServer) awaitHealth(ctx context.Context) error {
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

func (s *llamaServer) answer(ctx context.Context, p *prompt) (speculative.Stats, error) {
	request, err := json.Marshal(map[string]any{
		"prompt": p.tokens, "n_predict": *maxTokens, "ignore_eos": *ignoreEnd, "temperature": 0, "cache_prompt": false,
	})
	if err != nil {
		return speculative.Stats{}, err
	}
	var response struct {
		Timings struct {
			PromptMS    float64 `json:"prompt_ms"`
			PredictedMS float64 `json:"predicted_ms"`
			Predicted   int     `json:"predicted_n"`
			Drafted     int     `json:"draft_n"`
			Accepted    int     `json:"draft_n_accepted"`
		} `json:"timings"`
	}
	if err := s.call(ctx, http.MethodPost, "/completion", request, &response); err != nil {
		return speculative.Stats{}, err
	}
	t := response.Timings
	return speculative.Stats{
		Rounds: t.Predicted - 1 - t.Accepted, Drafted: t.Drafted, Accepted: t.Accepted,
		Prefill: time.Duration(t.PromptMS * 1e6), Decode: time.Duration(t.PredictedMS * 1e6),
	}, nil
}

func (s *llamaServer) call(ctx context.Context, method, path string, body []byte, result any) error {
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
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return json.Unmarshal(text, result)
}
