package grammar_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// A peer is llguidance, with the tokens of Kimi.
type peer struct {
	lexicon
	requests *json.Encoder
	answers  *json.Decoder
}

// These are described in llguidance_peer.py.
type (
	peerRequest struct {
		Schema  string  `json:"schema,omitempty"`
		Pattern string  `json:"pattern,omitempty"`
		Outputs [][]int `json:"outputs"`
		Masks   bool    `json:"masks"`
	}
	peerAnswer struct {
		Refused   string
		Masks     [][][]byte
		Compiling time.Duration
		Times     [][]time.Duration
	}
)

func startPeer(t testing.TB) peer {
	python := os.Getenv("EAGLET_TEST_LLGUIDANCE")
	if python == "" {
		t.Skip("set EAGLET_TEST_LLGUIDANCE to a Python that has requirements-llguidance.txt")
	}
	require.NotEmpty(t, os.Getenv("EAGLET_TEST_DATA"), "EAGLET_TEST_DATA")
	dir := chattest.PublishedKimi(t)
	l := loadLexicon(t, dir)
	args := []string{"-B", "../../internal/testkit/oracle/llguidance_peer.py", filepath.Join(dir, "tiktoken.model"), strconv.Itoa(l.Vocabulary())}
	for _, token := range l.EndTokens() {
		args = append(args, strconv.Itoa(token))
	}
	command := exec.Command(python, args...)
	command.Stderr = os.Stderr
	in, err := command.StdinPipe()
	require.NoError(t, err)
	out, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(in.Close(), command.Wait())) })
	return peer{l, json.NewEncoder(in), json.NewDecoder(out)}
}

func (p peer) ask(t testing.TB, request peerRequest) (answer peerAnswer) {
	require.NoError(t, p.requests.Encode(request))
	require.NoError(t, p.answers.Decode(&answer))
	return answer
}

// sample returns MaskBench's schemas, each with its instances as MaskBench writes them: on one
// line, with a space after each comma and colon. They end with an end token.
func (p peer) sample(t testing.TB) (requests []peerRequest) {
	for line := range strings.Lines(chattest.Read(t, filepath.Join(chattest.PublishedData(t), "schemas"), "maskbench-300.jsonl")) {
		var file struct {
			Schema json.RawMessage
			Tests  []struct{ Data json.RawMessage }
		}
		require.NoError(t, json.Unmarshal([]byte(line), &file))
		request := peerRequest{Schema: string(file.Schema), Outputs: [][]int{}}
		for _, test := range file.Tests {
			var lines bytes.Buffer
			require.NoError(t, json.Indent(&lines, test.Data, "", ""))
			text := strings.NewReplacer(",\n", ", ", "\n", "").Replace(lines.String())
			request.Outputs = append(request.Outputs, append(p.encode(t, text), p.EndTokens()[0]))
		}
		requests = append(requests, request)
	}
	return requests
}

// times does what llguidance_peer.py's function of that name does.
func (p peer) times(t testing.TB, request peerRequest) (answer peerAnswer) {
	for i := range 256 { // which empties the cache
		p.mask(t, grammar.Text(strconv.Itoa(i)))
	}
	began := time.Now()
	g, err := grammar.Schema([]byte(request.Schema))
	if err != nil {
		return peerAnswer{Refused: err.Error()}
	}
	m := p.mask(t, g)
	_, err = m.Allowed()
	answer.Compiling = time.Since(began)
	require.NoError(t, err)
	for _, tokens := range request.Outputs {
		m, times := p.mask(t, g), make([]time.Duration, 0, len(tokens))
		for _, token := range tokens {
			began := time.Now()
			words, err := m.Allowed()
			allowed := err == nil && words[token/64]>>(token%64)&1 != 0 && m.Accept(token)
			if times = append(times, time.Since(began)); !allowed {
				require.NoError(t, err)
				break
			}
		}
		answer.Times = append(answer.Times, times)
	}
	return answer
}

// BenchmarkBesideLlguidance times each schema in both engines in turn, where both take it, and each
// token that both reach. Compiling goes from the schema's text to its first mask. A mask includes taking
// its token. The instances of a schema share what an engine has cached, so the first are also shown alone.
func BenchmarkBesideLlguidance(b *testing.B) {
	p := startPeer(b)
	sample, rows := p.sample(b), map[string]*[2][]time.Duration{}
	for b.Loop() {
		for i, request := range sample {
			ours, theirs := p.times(b, request), p.ask(b, request)
			if ours.Refused != "" || theirs.Refused != "" {
				continue
			}
			part := "tuned"
			if i%3 == 0 {
				part = "held back"
			}
			add := func(row string, ours, theirs []time.Duration) {
				for _, row := range []string{"all, " + row, part + ", " + row} {
					if rows[row] == nil {
						rows[row] = new([2][]time.Duration)
					}
					both := min(len(ours), len(theirs))
					rows[row][0], rows[row][1] = append(rows[row][0], ours[:both]...), append(rows[row][1], theirs[:both]...)
				}
			}
			add("compiling", []time.Duration{ours.Compiling}, []time.Duration{theirs.Compiling})
			for j := range ours.Times {
				if add("masks", ours.Times[j], theirs.Times[j]); j == 0 {
					add("first masks", ours.Times[j], theirs.Times[j])
				}
			}
		}
	}
	fmt.Printf("%-24s %7s %26s %26s %26s\n", "µs, ours / llguidance", "count", "median", "99th percentile", "mean")
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		ours, theirs := summarize(rows[name][0]), summarize(rows[name][1])
		fmt.Printf("%-24s %7d", name, len(rows[name][0]))
		for i := range ours {
			fmt.Printf(" %26s", fmt.Sprintf("%.1f / %.1f = %.2f", ours[i], theirs[i], ours[i]/theirs[i]))
		}
		fmt.Println()
	}
}

// summarize returns the median, the 99th percentile and the mean, in microseconds.
func summarize(times []time.Duration) [3]float64 {
	slices.Sort(times)
	var sum time.Duration
	for _, t := range times {
		sum += t
	}
	return [3]float64{float64(times[len(times)/2]) / 1e3, float64(times[len(times)*99/100]) / 1e3, float64(sum) / 1e3 / float64(len(times))}
}
