package engine_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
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
			var with, without speculative.Stats
			for b.Loop() {
				editTurns(b, dir, file, kind == "agent", &with, &without)
			}
			b.ReportMetric(without.DecodeTime.Seconds()/with.DecodeTime.Seconds(), "speed-up")
			b.ReportMetric(with.AccLen(), "AccLen")
			b.ReportMetric(without.AccLen(), "AccLen-without")
		})
	}
}

// editTurns has two engines take each turn, one after the other.
func editTurns(b *testing.B, dir, file string, agent bool, with, without *speculative.Stats) {
	device := fixture.CPU(b, cpu.Options{RepackAtOnce: true})
	engines := map[*speculative.Stats]*engine.Engine{}
	for _, stats := range []*speculative.Stats{with, without} {
		e, err := engine.Open(b.Context(), dir, engine.Options{Backend: device, NoOutputHistory: stats == without})
		require.NoError(b, err)
		defer func() { require.NoError(b, e.Close()) }()
		engines[stats] = e
	}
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
		for stats, e := range engines {
			file = greedyAnswer(b, e, messages, 700, stats)
		}
		messages = append(messages, chat.Message{Role: "assistant", Content: file})
	}
}

func greedyAnswer(b *testing.B, e *engine.Engine, messages []chat.Message, tokens int, total *speculative.Stats) (text string) {
	for delta, err := range e.Chat(b.Context(), messages, engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: tokens}) {
		require.NoError(b, err)
		if text += delta.Text; delta.Summary != nil {
			total.Add(delta.Summary.Stats)
		}
	}
	return text
}

// An expertCounter notes how many experts each layer of a pass reads, by the pass's rows.
type expertCounter struct {
	*cpu.Backend
	b               *testing.B
	layers, experts map[int]int
}

func (c *expertCounter) MixExperts(dst, input backend.Tensor, experts backend.Experts, choices backend.Choices) {
	ids := make([]float32, choices.Experts.Rows*choices.Experts.Cols)
	require.NoError(c.b, c.Read(c.b.Context(), choices.Experts, ids))
	slices.Sort(ids)
	c.layers[input.Rows]++
	c.experts[input.Rows] += len(slices.Compact(ids))
	c.Backend.MixExperts(dst, input, experts, choices)
}

// BenchmarkExpertsRead counts the experts that a layer of Granite reads when it verifies its head's chains.
func BenchmarkExpertsRead(b *testing.B) {
	dir, head := fixture.Download(b, engine.Resolve, fixture.Granite), fixture.TrainedHead(b, fixture.Granite)
	counter := &expertCounter{fixture.CPU(b, cpu.Options{}), b, map[int]int{}, map[int]int{}}
	depths := []int{1, 2, 3, 5, 7, 15}
	for b.Loop() {
		for _, depth := range depths {
			e, err := engine.Open(b.Context(), dir, engine.Options{Backend: counter, Draft: head, DraftTokens: depth})
			require.NoError(b, err)
			for _, question := range []string{
				"Explain to a ten-year-old why the sky is blue.",
				"A train covers 180 km in 2.5 hours, then 90 km in 1.5 hours. What is its average speed? Show your steps.",
				"Write a Python function that merges two sorted lists, with a docstring.",
			} {
				greedyAnswer(b, e, []chat.Message{{Role: "user", Content: question}}, 64, new(speculative.Stats))
			}
			require.NoError(b, e.Close())
		}
	}
	for _, depth := range depths {
		b.ReportMetric(float64(counter.experts[depth+1])/float64(counter.layers[depth+1]), fmt.Sprintf("experts/%02d-rows", depth+1))
	}
}
