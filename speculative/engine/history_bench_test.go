package engine_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// BenchmarkEditTurns has a model change a file four times, with and without the history of outputs. In a chat, each
// prompt holds the earlier answers. An agent instead shows the file anew each time, with numbered lines.
func BenchmarkEditTurns(b *testing.B) {
	dir := fixture.Download(b, engine.Resolve, fixture.Granite)
	saved, err := os.Open("../../examples/bench/testdata/edits.jsonl")
	require.NoError(b, err)
	defer func() { require.NoError(b, saved.Close()) }()
	var first struct {
		File string `json:"predicted_output"`
	}
	require.NoError(b, json.NewDecoder(saved).Decode(&first))
	file, _, _ := strings.Cut(first.File, "    def ship(")

	for _, kind := range []string{"chat", "agent"} {
		b.Run(kind, func(b *testing.B) {
			var stats [2]speculative.Stats
			for b.Loop() {
				with := editTurns(b, dir, engine.Options{}, file, kind == "agent", &stats[0])
				without := editTurns(b, dir, engine.Options{NoOutputHistory: true}, file, kind == "agent", &stats[1])
				require.Equal(b, without, with)
			}
			b.ReportMetric(stats[1].DecodeTime.Seconds()/stats[0].DecodeTime.Seconds(), "speed-up")
			b.ReportMetric(stats[0].AccLen(), "AccLen")
			b.ReportMetric(stats[1].AccLen(), "AccLen-without")
		})
	}
}

// editTurns returns the last version of the file.
func editTurns(b *testing.B, dir string, opts engine.Options, file string, agent bool, total *speculative.Stats) string {
	e, err := engine.Open(b.Context(), dir, opts)
	require.NoError(b, err)
	defer func() { require.NoError(b, e.Close()) }()
	var messages []chat.Message
	for turn, change := range []string{"Set LOW_STOCK to 12.", "Rename the method find to lookup.", "Set RESERVATION_DAYS to 7.", "Rename StockError to InventoryError."} {
		shown := ""
		if agent {
			for i, line := range strings.Split(file, "\n") {
				shown += fmt.Sprintf("%4d\t%s\n", i+1, line)
			}
			messages = nil
		} else if turn == 0 {
			shown = file
		}
		messages = append(messages, chat.Message{Role: "user", Content: shown + "\n" + change + " Answer with the whole Python file, without line numbers."})
		file = ""
		for delta, err := range e.Chat(b.Context(), messages, engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: 700}) {
			require.NoError(b, err)
			if file += delta.Text; delta.Summary != nil {
				total.Add(delta.Summary.Stats)
			}
		}
		messages = append(messages, chat.Message{Role: "assistant", Content: file})
	}
	return file
}
