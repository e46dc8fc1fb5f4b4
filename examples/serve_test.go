//go:build unix

package examples_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A process is a program that a test talks to while it runs.
type process struct {
	*exec.Cmd
	input io.WriteCloser
	// output has both standard output and standard error.
	output *bufio.Reader
}

func start(t *testing.T, program string, arguments ...string) process {
	require.NoError(t, build())
	command := exec.CommandContext(t.Context(), filepath.Join(programs, program), append([]string{"-offline", "-threads", "1"}, arguments...)...)
	input, err := command.StdinPipe()
	require.NoError(t, err)
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // for one that the test's end has killed
	return process{command, input, bufio.NewReader(output)}
}

// await reads up to a line that matches, and returns the match's last group.
func (p process) await(t *testing.T, pattern string) string {
	t.Helper()
	for seen := ""; ; {
		line, err := p.output.ReadString('\n')
		if match := regexp.MustCompile(pattern).FindStringSubmatch(line); match != nil {
			return match[len(match)-1]
		}
		seen += line
		require.NoError(t, err, "no %q in:\n%s", pattern, seen)
	}
}

// endlessModel has a context that no test will fill, and no end token.
func endlessModel(t *testing.T) string {
	dir := chatModel(t)
	for file, change := range map[string][2]string{
		"config.json":            {`"(max_position_embeddings|eos_token_id)": *(\d+|\[[^]]*\])`, `"max_position_embeddings": 1000000`},
		"generation_config.json": {`(?s).+`, "{}"},
		"tokenizer_config.json":  {`"eos_token"`, `"sep_token"`},
	} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), regexp.MustCompile(change[0]).ReplaceAll(text, []byte(change[1])), 0o644))
	}
	return dir
}

func request(t *testing.T, method, url, key, body string) *http.Response {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func text(t *testing.T, response *http.Response) string {
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func TestServe(t *testing.T) {
	t.Setenv("EAGLET_API_KEY", "secret\r") // as from a file with Windows' line ends
	p := start(t, "serve", "-model", chatModel(t), "-addr", "127.0.0.1:0", "-served-model-name", "tiny", "-max-choices", "2", "-max-body-bytes", "200")
	url := p.await(t, `serving tiny at (\S+)`) + "/chat/completions"
	const chat = `{"model": "tiny", "messages": [{"role": "user", "content": "the cat"}], "max_tokens": 3, "ignore_eos": true, "n": `
	require.Contains(t, text(t, request(t, "POST", url, "secret", chat+"2}")), `"completion_tokens":6`)
	require.Equal(t, http.StatusUnauthorized, request(t, "POST", url, "other", chat+"2}").StatusCode)
	require.Equal(t, http.StatusBadRequest, request(t, "POST", url, "secret", chat+"3}").StatusCode)
	require.Equal(t, http.StatusRequestEntityTooLarge, request(t, "POST", url, "secret", chat+chat).StatusCode)
	for header, value := range map[string]string{"Origin": "https://page.example", "Host": "page.example"} {
		r, err := http.NewRequestWithContext(t.Context(), "POST", url, strings.NewReader(chat+"1}"))
		require.NoError(t, err)
		if r.Header.Set(header, value); header == "Host" {
			r.Host = value
		}
		response, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusForbidden, response.StatusCode, header)
	}
	for _, line := range []string{
		`INFO msg=request method=POST path=/v1/chat/completions status=200 prompt_tokens=\d+ reused_tokens=0 output_tokens=6 first_token=`,
		"status=401 error=invalid_api_key", "status=400 error=invalid_value", "status=413 error=request_too_large",
	} {
		p.await(t, line)
	}
	for range 2 {
		p.await(t, `WARN msg=request method=POST status=403 error=(origin|host)_not_allowed \w+=(https://)?page.example\n`)
	}
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	require.NoError(t, p.Wait())
}

func TestServeAnswersAnthropicsClientsInAPage(t *testing.T) {
	const page, headers = "http://localhost:3000", "x-api-key,anthropic-version,anthropic-dangerous-direct-browser-access"
	p := start(t, "serve", "-model", chatModel(t), "-addr", "127.0.0.1:0", "-api-key", "secret", "-allowed-origins", page, "-max-body-bytes", "200")
	url := p.await(t, `at (\S+)`) + "/messages?beta=true"
	send := func(method, origin, key, content string) *http.Response {
		body := `{"max_tokens": 2, "messages": [{"role": "user", "content": "` + content + `"}]}`
		r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
		require.NoError(t, err)
		r.Header = http.Header{"Origin": {origin}, "X-Api-Key": {key}, "Access-Control-Request-Method": {"POST"}, "Access-Control-Request-Headers": {headers}}
		response, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		return response
	}
	require.Equal(t, headers, send("OPTIONS", page, "", "").Header.Get("Access-Control-Allow-Headers"))
	p.await(t, "method=OPTIONS status=204")
	answer := send("POST", page, "secret", "the cat")
	require.Equal(t, page, answer.Header.Get("Access-Control-Allow-Origin"))
	require.Contains(t, text(t, answer), `"type":"message"`)
	p.await(t, "path=/v1/messages status=200")
	require.Contains(t, text(t, send("POST", page, "other", "the cat")), "authentication_error")
	require.Contains(t, text(t, send("POST", page, "secret", strings.Repeat("a", 200))), "request_too_large")
	require.Contains(t, text(t, send("POST", "https://page.example", "secret", "the cat")), "permission_error")
}

func TestServeLetsAClientReadAFinishedAnswer(t *testing.T) {
	t.Parallel() // for its pause
	p := start(t, "serve", "-model", endlessModel(t), "-addr", "127.0.0.1:0", "-grace", "1h")
	// The answer is far more than sockets buffer, and is complete once its header comes.
	body := `{"prompt": [` + strings.Repeat("5,", 300) + `5], "echo": true, "logprobs": 20, "n": 128, "max_tokens": 1}`
	answer := request(t, "POST", p.await(t, `at (\S+)`)+"/completions", "", body)
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	p.await(t, "shutting down")
	time.Sleep(2500 * time.Millisecond) // longer than the server waits once the grace has ended
	require.Contains(t, text(t, answer), `"completion_tokens":128`)
	require.NoError(t, p.Wait())
}

func TestServeShutsDown(t *testing.T) {
	for name, c := range map[string]struct {
		grace, maxTokens, ending string
		again                    bool
	}{
		"after its requests": {"1h", "800", `"finish_reason":"length"`, false},
		"after the grace":    {"10ms", "900000", "the engine is closed", false},
		"at a second signal": {"1h", "900000", "the engine is closed", true},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, "serve", "-model", endlessModel(t), "-addr", "127.0.0.1:0", "-grace", c.grace)
			url := p.await(t, `at (\S+)/v1`)
			stream := request(t, "POST", url+"/v1/completions", "", `{"prompt": [5], "stream": true, "max_tokens": `+c.maxTokens+"}")
			require.NoError(t, p.Process.Signal(os.Interrupt))
			if p.await(t, "shutting down"); c.again {
				require.NoError(t, p.Process.Signal(os.Interrupt))
			}
			require.Contains(t, text(t, stream), c.ending)
			require.NoError(t, p.Wait())
		})
	}
}

func TestServeFailsBeforeLoading(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, taken.Close()) }()
	for cause, arguments := range map[string][]string{
		"address already in use":       nil,
		"-max-queued must be above 0":  {"-max-queued", "0"},
		"-max-choices must be above 0": {"-max-choices", "-1"},
		"is only white space":          {"-api-key", "\r"},
		"-api-key is empty":            {"-api-key", ""},
	} {
		_, stderr, err := run(t, "serve", append(arguments, "-addr", taken.Addr().String(), "-model", t.TempDir())...)
		require.Error(t, err)
		require.Contains(t, stderr, cause)
	}
}
