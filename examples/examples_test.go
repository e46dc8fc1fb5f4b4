package examples_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

var programs string

func TestMain(m *testing.M) {
	if port := slices.Index(os.Args, "--port"); port >= 0 {
		log.Fatal(serveAsLlama(os.Args[port+1]))
	}
	var err error
	if programs, err = os.MkdirTemp("", "examples"); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := os.RemoveAll(programs); err != nil {
		log.Fatal(err)
	}
}

// build also lists the module's folders, so that go test's cache sees any change to the programs.
var build = sync.OnceValue(func() error {
	// Linking takes half as long without debugging information.
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", programs, "./...").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
})

func run(t *testing.T, program string, arguments ...string) (stdout, stderr string, err error) {
	return runWith(t, nil, program, arguments...)
}

func runWith(t *testing.T, stdin io.Reader, program string, arguments ...string) (stdout, stderr string, err error) {
	require.NoError(t, build())
	command := exec.CommandContext(t.Context(), filepath.Join(programs, program), append([]string{"-offline"}, arguments...)...)
	// Expected values are the CPU's, so any real card is hidden.
	command.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES=-1", "HIP_VISIBLE_DEVICES=-1")
	var out, errOut bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = stdin, &out, &errOut
	err = command.Run()
	return out.String(), errOut.String(), err
}

func succeed(t *testing.T, program string, arguments ...string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, err := run(t, program, arguments...)
	require.NoError(t, err, stderr)
	return stdout, stderr
}

func chatModel(t *testing.T) string {
	dir := fixture.Copy(t, "llama")
	require.NoError(t, os.Remove(filepath.Join(dir, "expected.json")))
	require.NoError(t, os.CopyFS(dir, os.DirFS("../speculative/chat/testdata/unknowns")))
	return dir
}

type generated struct {
	Text         string
	PromptTokens []int `json:"prompt_tokens"`
	Tokens       []int
	Logprobs     []float64
	FinishReason string `json:"finish_reason"`
	Stats        map[string]any
}

func generateJSON(t *testing.T, arguments ...string) (g generated) {
	t.Helper()
	stdout, _ := succeed(t, "generate", append(arguments, "-json")...)
	require.NoError(t, json.Unmarshal([]byte(stdout), &g))
	return g
}

func TestGenerateJSON(t *testing.T) {
	type oracle struct {
		Prompt, Tokens []int
		Logprobs       []float64
	}
	want := fixture.JSON[struct{ Cases []oracle }](t, fixture.Path("qwen3", "expected.json")).Cases[0]
	got := generateJSON(t, "-model", fixture.Path("qwen3"), "-draft", fixture.Path("qwen3"), "-draft-quantize", "none", "-draft-tokens", "2",
		"-cache-type", "f32", "-prompt-ids", strings.ReplaceAll(fmt.Sprint(want.Prompt), " ", ", "), "-max-tokens", "40", "-ignore-eos")
	require.Equal(t, want.Prompt, got.PromptTokens)
	require.Equal(t, want.Tokens, got.Tokens)
	require.InDeltaSlice(t, want.Logprobs, got.Logprobs, 2e-4)
	require.Equal(t, "length", got.FinishReason)
	// A model that drafts for itself is always right: 1 token from prefill, then 13 rounds of 3.
	require.Subset(t, got.Stats, map[string]any{"rounds": 13.0, "drafted": 26.0, "accepted": 26.0, "acc_len": 3.0, "acc_rate": 1.0})
	require.Positive(t, got.Stats["prefill_seconds"].(float64)+got.Stats["decode_seconds"].(float64))
}

func TestGenerateStreamsWhatItReports(t *testing.T) {
	arguments := []string{"-model", chatModel(t), "-prompt", "the cat", "-temperature", "1", "-max-tokens", "30", "-ignore-eos", "-seed"}
	want := generateJSON(t, append(arguments, "7", "-draft", "none")...)
	stdout, stderr := succeed(t, "generate", append(arguments, "7")...)
	require.NotEmpty(t, want.Text)
	require.Equal(t, want.Text+"\n", stdout)
	require.Regexp(t, `output: 30 tokens, [\d.]+ tokens/s, AccLen [\d.]+\n$`, stderr)
	require.NotEqual(t, want.Tokens, generateJSON(t, append(arguments, "8")...).Tokens)
	require.Less(t, len(generateJSON(t, append(arguments, "7", "-raw")...).PromptTokens), len(want.PromptTokens))
}

func TestGenerateFailsWithACause(t *testing.T) {
	for cause, arguments := range map[string][]string{
		"no tokenizer.json":         {"-prompt", "hi"},
		`"x" is not a whole number`: {"-prompt-ids", "1,x"},
		"not both":                  {"-prompt-ids", "1", "-prompt", "hi"},
		`unexpected argument "hi"`:  {"hi"},
		"the choices are auto":      {"-backend", "metal"},
		"-gpu-memory is 1.5":        {"-gpu-memory", "1.5"},
		"-device is -1":             {"-device", "-1"},
		"threads is -1":             {"-threads", "-1"},
		"not a size":                {"-cache-size", "lots"},
		"no latent attention":       {"-expand-prompts"},
		"at least 1":                {"-max-tokens", "0"},
		"context of 2":              {"-prompt-ids", "1,2,3", "-max-context", "2"},
		"context of 32":             {"-prompt-ids", strings.Repeat("1,", 40), "-cache-size", "32KiB"},
	} {
		stdout, stderr, err := run(t, "generate", append([]string{"-model", fixture.Path("llama")}, arguments...)...)
		require.Error(t, err)
		require.Empty(t, stdout)
		require.Contains(t, stderr, cause)
	}
}

func TestEveryProgramHonoursTheBackendFlags(t *testing.T) {
	model := chatModel(t)
	for _, command := range [][]string{{"generate"}, {"custom-draft"}, {"bench", "-repeats", "1", "-ignore-eos"}, {"bench", "-divergence-from", model}, {"bench", "-beside-one", "-pp", "2", "-repeats", "1", "-ignore-eos"}} {
		program, arguments := command[0], slices.Clip(append(command[1:], "-model", model, "-max-tokens", "2"))
		_, stderr := succeed(t, program, arguments...)
		require.Regexp(t, `^backend: cpu; not cuda \(.+\); not hip \(.+\)\n`, stderr)
		require.Equal(t, 1, strings.Count(stderr, "backend: "))

		for flags, cause := range map[string]string{
			"-backend cuda": "libcuda|no device|Linux", "-backend hip": "libamdhip64|no device|Linux",
			"-no-graphs": "asks for a GPU", "-backend cpu -device 0": "is for a GPU",
		} {
			stdout, stderr, err := run(t, program, append(arguments, strings.Fields(flags)...)...)
			require.Error(t, err)
			require.Empty(t, stdout)
			require.Regexp(t, cause, stderr)
		}
	}
	_, stderr := succeed(t, "generate", "-model", model, "-max-tokens", "2", "-threads", "3")
	require.Regexp(t, `^backend: cpu, as -threads was given\n.*threads: 3`, stderr)
}

func TestCustomDraft(t *testing.T) {
	stdout, _ := succeed(t, "custom-draft", "-model", chatModel(t), "-draft-tokens", "3")
	require.Contains(t, stdout, "The answers are the same")
}
