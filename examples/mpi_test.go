//go:build linux

package examples_test

import (
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/mpitest"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A cluster is a launcher, and the hosts that it starts ranks on.
type cluster struct {
	launcher mpitest.Launcher
	hosts    []mpitest.Host
}

// eachCluster runs a subtest for each launcher on one host, and on two.
func eachCluster(t *testing.T, run func(*testing.T, cluster)) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		t.Run("one host", func(t *testing.T) { run(t, cluster{l, mpitest.OneHost(t)}) })
		t.Run("two hosts", func(t *testing.T) { run(t, cluster{l, mpitest.TwoHosts(t)}) })
	})
}

func (c cluster) start(t *testing.T, processes int, program string, arguments ...string) *mpitest.Job {
	require.NoError(t, build())
	return c.launcher.Start(t, c.hosts, processes, append([]string{filepath.Join(programs, program), "-offline", "-threads", "1"}, arguments...)...)
}

// A server is a running examples/serve.
type server struct {
	client *http.Client
	url    string
}

// serve starts two ranks, and waits until rank 0 listens.
func (c cluster) serve(t *testing.T, arguments ...string) (*mpitest.Job, server) {
	job := c.start(t, 2, "serve", append([]string{"-tp", "2", "-addr", "127.0.0.1:0"}, arguments...)...)
	client := &http.Client{Transport: &http.Transport{DialContext: c.hosts[0].Dial, DisableKeepAlives: true}, Timeout: 3 * time.Minute}
	return job, server{client, job.Await(`serving .* at (\S+)\n`)}
}

func (s server) post(t *testing.T, path, body string) *http.Response {
	response, err := s.client.Post(s.url+path, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		t.Fatal(response.Status, text(t, response))
	}
	return response
}

// streamForever returns once tokens are flowing.
func (s server) streamForever(t *testing.T) io.Reader {
	stream := s.post(t, "/completions", `{"prompt": [5], "stream": true, "max_tokens": 900000, "temperature": 5}`).Body
	_, err := io.CopyN(io.Discard, stream, 1000)
	require.NoError(t, err)
	return stream
}

// An answer has all of a chat completion that must repeat.
type answer struct {
	Choices []struct {
		Message  struct{ Content string }
		Logprobs struct {
			Content []struct {
				Token   string
				Logprob float64
			}
		}
	}
	Usage struct {
		Draft struct {
			Accepted int `json:"accepted_prediction_tokens"`
			Rejected int `json:"rejected_prediction_tokens"`
		} `json:"completion_tokens_details"`
	}
}

// answers asks one question greedily, and then with sampling, which reuses the prompt.
func (s server) answers(t *testing.T) (answers [2]answer) {
	const chat = `{"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 12, "logprobs": true, `
	for i, sampling := range []string{`"temperature": 0}`, `"temperature": 1.5, "seed": 7}`} {
		require.NoError(t, json.NewDecoder(s.post(t, "/chat/completions", chat+sampling).Body).Decode(&answers[i]))
	}
	return answers
}

func TestMPIServesSmolLM2AsOneProcessDoes(t *testing.T) {
	mpitest.MPICH.Path(t, "bin/mpiexec")
	fixture.Download(t, engine.Resolve, fixture.SmolLM2) // the default draft
	_, err := engine.Resolve(t.Context(), "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.HubOptions{})
	require.NoError(t, err)

	// A fixed depth makes the draft's counts repeat.
	alone := start(t, "serve", "-tp", "2", "-draft-tokens", "3", "-addr", "127.0.0.1:0")
	want := server{http.DefaultClient, alone.await(t, `serving .* at (\S+)`)}.answers(t)
	require.NoError(t, alone.Process.Signal(syscall.SIGTERM))
	require.NoError(t, alone.Wait())
	require.Contains(t, want[0].Choices[0].Message.Content, "Paris")
	require.NotEmpty(t, want[0].Choices[0].Logprobs.Content)
	require.Positive(t, want[0].Usage.Draft.Accepted)

	eachCluster(t, func(t *testing.T, c cluster) {
		job, s := c.serve(t, "-draft-tokens", "3")
		require.Equal(t, want, s.answers(t))
		require.Equal(t, 1, strings.Count(job.Stderr(), "draft: "+fixture.SmolLM2))
		if len(c.hosts) == 2 {
			require.Greater(t, c.hosts[1].Sent(t), 10<<20)
		}
		job.SignalRank(0, syscall.SIGTERM)
		require.Zero(t, job.Wait())
	})
}

func TestMPIGeneratesAsOneProcessDoes(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		model := []string{"-model", fixture.Wide(t, fixture.Kimi, fixture.BF16), "-draft", fixture.WideEagle(t, fixture.Kimi), "-draft-tokens", "2",
			"-draft-quantize", "none", "-prompt-ids", strings.Repeat("3,141,59,26,", 5), "-max-tokens", "12", "-ignore-eos", "-temperature", "3", "-seed", "1"}
		for sharding, processes := range map[string]int{"-pp 2": 2, "-pp 3 -stage-layers 1,3,1": 3, "-tp 2 -ep 2": 2, "-tp 2 -pp 2": 4} {
			t.Run(sharding, func(t *testing.T) {
				arguments := slices.Concat(model, strings.Fields(sharding))
				want := generateJSON(t, arguments...)
				require.Len(t, want.Tokens, 12)
				require.Positive(t, want.Stats["accepted"])

				job := cluster{l, mpitest.OneHost(t)}.start(t, processes, "generate", append(arguments, "-json")...)
				require.Zero(t, job.Wait())
				var got generated
				require.NoError(t, json.Unmarshal([]byte(job.Stdout()), &got))
				for _, g := range []generated{want, got} {
					delete(g.Stats, "prefill_seconds")
					delete(g.Stats, "decode_seconds")
				}
				require.Equal(t, want, got)
				require.Equal(t, 1, strings.Count(job.Stderr(), "backend: "))
			})
		}
	})
}

func TestMPISeesAnImageAsTransformersDoes(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		dir, want := fixture.Vision(t), fixture.ExpectedVision(t).Cases[0]
		job := cluster{l, mpitest.OneHost(t)}.start(t, 4, "generate", "-model", dir, "-draft", "none", "-tp", "2", "-pp", "2", "-cache-type", "f32",
			"-image", filepath.Join(dir, want.Images[0]), "-prompt", want.Text, "-max-tokens", "24", "-temperature", "0", "-json")
		require.Zero(t, job.Wait())
		var got generated
		require.NoError(t, json.Unmarshal([]byte(job.Stdout()), &got))
		require.Equal(t, want.Tokens, got.Tokens)
	})
}

func TestMPIJobEndsWhenARankFails(t *testing.T) {
	// The limit leaves a busy machine time, but is below every default that could end the job instead.
	const limit = 14 * time.Second
	eachCluster(t, func(t *testing.T, c cluster) {
		for name, fault := range map[string]struct {
			rank   int
			signal syscall.Signal
			idle   bool
			// cause is empty where the launcher may end the other rank before it can say anything.
			cause string
		}{
			"rank 1 is killed":        {1, syscall.SIGKILL, false, ""},
			"rank 1 stops":            {1, syscall.SIGSTOP, false, "rank 0 was waiting for rank 1: no answer within 2s"},
			"rank 1 stops while idle": {1, syscall.SIGSTOP, true, "rank 0 was waiting for rank 1: no answer within 2s"},
			"rank 0 stops":            {0, syscall.SIGSTOP, false, "rank 1 was waiting for rank 0: no answer within 2s"},
		} {
			t.Run(name, func(t *testing.T) {
				job, s := c.serve(t, "-model", endlessModel(t), "-rank-timeout", "2s")
				var stream io.Reader
				if !fault.idle {
					stream = s.streamForever(t)
				}
				job.SignalRank(fault.rank, fault.signal)
				began := time.Now()
				if !fault.idle {
					rest, broken := io.ReadAll(stream)
					if fault.rank == 1 && fault.signal == syscall.SIGSTOP {
						require.NoError(t, broken)
					}
					if broken == nil {
						require.Regexp(t, `data: \{"error".*rank \d (has failed|was waiting|made no progress)`, string(rest[max(len(rest)-1000, 0):]))
					}
				}
				require.NotZero(t, job.Wait())
				require.Less(t, time.Since(began), limit)
				require.Contains(t, job.Stderr(), fault.cause)
			})
		}
	})
}

func TestMPIRefusalsAreClear(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		c, model := cluster{l, mpitest.OneHost(t)}, fixture.Wide(t, fixture.Llama, fixture.BF16)
		for _, refusal := range []struct {
			processes        int
			arguments, cause string
		}{
			{2, "-tp 4", `started 2 processes, but -tp times -pp is 4`},
			{3, "-pp 2", `started 3 processes, but -tp times -pp is 2`},
			{2, "", `started 2 processes, but -tp times -pp is 1`},
			{3, "-tp 3", `sizes that work`},
			{2, "-tp 2 -max-context 1", `context of 1`},
		} {
			job := c.start(t, refusal.processes, "generate", append(strings.Fields(refusal.arguments), "-model", model, "-prompt-ids", "1,2")...)
			require.NotZero(t, job.Wait())
			require.Regexp(t, "error: .*"+refusal.cause, job.Stderr())
			require.Equal(t, 1, strings.Count(job.Stderr(), "error: "))
			require.Empty(t, job.Stdout())
		}
	})
}

func TestMPILeavesNoProcessAfterAnInterrupt(t *testing.T) {
	eachCluster(t, func(t *testing.T, c cluster) {
		job, s := c.serve(t, "-model", endlessModel(t), "-grace", "200ms")
		stream := s.streamForever(t)
		job.Signal(syscall.SIGINT)
		rest, err := io.ReadAll(stream)
		status := job.Wait() // which fails the test if a process is left
		// Open MPI's launcher kills the ranks a second later, so only MPICH's lets serve end in order.
		if c.launcher == mpitest.MPICH {
			require.NoError(t, err)
			require.Contains(t, string(rest), "the engine is closed")
			require.Zero(t, status)
		}
	})
}
