package engine_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func userSays(text string) []chat.Message { return []chat.Message{{Role: "user", Content: text}} }

func TestACollectedMessageContinuesTheConversation(t *testing.T) {
	e, messages := scripted.New(t).Engine(t, engine.Limits{}), userSays("Weather?")
	req := engine.Request{Template: chat.TemplateOptions{Tools: []chat.Tool{{Name: "weather", Parameters: []byte(`{"type": "object"}`)}}}}
	reply, summary, err := engine.Collect(e.Chat(t.Context(), messages, req))
	require.NoError(t, err)
	require.Equal(t, speculative.FinishStop, summary.FinishReason)
	require.Equal(t, chat.Message{Role: "assistant", Reasoning: "Two cities.", ToolCalls: []chat.ToolCall{
		{ID: "functions.weather:0", Name: "weather", Arguments: `{"city": "Oslo"}`},
		{ID: "functions.weather:1", Name: "weather", Arguments: `{"city": "北京"}`},
	}}, reply)

	messages = append(messages, reply,
		chat.Message{Role: "tool", ToolCallID: reply.ToolCalls[0].ID, Content: "snow"},
		chat.Message{Role: "tool", ToolCallID: reply.ToolCalls[1].ID, Content: "sun"})
	reply, _, err = engine.Collect(e.Chat(t.Context(), messages, req))
	require.NoError(t, err)
	require.Equal(t, chat.Message{Role: "assistant", Content: "Snow and sun."}, reply)
}

func TestCollectKeepsWhatCameBeforeAnError(t *testing.T) {
	reply, summary, err := engine.Collect(scripted.New(t).Engine(t, engine.Limits{}).Chat(t.Context(), userSays("Fail"), engine.Request{}))
	require.ErrorIs(t, err, speculative.ErrNotFinite)
	require.Nil(t, summary)
	require.Contains(t, reply.Reasoning, "So far")
}

func TestEveryQueuedRequestGivesItsStatistics(t *testing.T) {
	for _, ending := range []string{"finished", "left", "cancelled", "failed"} {
		t.Run(ending, func(t *testing.T) {
			e := scripted.New(t).Engine(t, engine.Limits{MaxUnread: 1})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			question := "Hello"
			if ending == "failed" {
				question = "Fail"
			}
			var ended []engine.Summary
			var last engine.Delta
			deltas := 0
			for last = range e.Chat(ctx, userSays(question), engine.Request{Ended: func(s engine.Summary) { ended = append(ended, s) }}) {
				if deltas++; deltas == 3 && ending == "left" {
					break
				} else if deltas == 3 && ending == "cancelled" {
					cancel()
				}
			}
			require.Len(t, ended, 1)
			require.Equal(t, e.Metrics().Stats, ended[0].Stats)
			require.GreaterOrEqual(t, ended[0].Stats.Rounds, 2)
			require.Len(t, ended[0].Prompt, e.Metrics().PromptTokens)
			if ending == "finished" {
				require.Equal(t, *last.Summary, ended[0])
			} else {
				require.Nil(t, last.Summary)
				require.Empty(t, ended[0].FinishReason)
			}
		})
	}
}

func TestARequestThatNeverRanHasEmptyStatistics(t *testing.T) {
	m := scripted.New(t)
	running := make(chan struct{}, 1)
	m.BeforePass = func(ctx context.Context) {
		running <- struct{}{}
		<-ctx.Done()
	}
	e := m.Engine(t, engine.Limits{MaxRunning: 1})
	first, stopFirst := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, _, err := engine.Collect(e.Generate(first, "1 2", engine.Request{}))
		done <- err
	}()
	<-running

	var ended []engine.Summary
	second, stopSecond := context.WithCancel(t.Context())
	req := engine.Request{Queued: stopSecond, Ended: func(s engine.Summary) { ended = append(ended, s) }}
	require.ErrorIs(t, failure(t, e.GenerateTokens(second, []int{1, 2}, req)), context.Canceled)
	req.MaxTokens = -1
	require.ErrorIs(t, failure(t, e.GenerateTokens(t.Context(), []int{1, 2}, req)), speculative.ErrInvalid)
	require.Equal(t, []engine.Summary{{Prompt: []int{1, 2}}}, ended, "a request that is refused has none")
	stopFirst()
	require.ErrorIs(t, <-done, context.Canceled)
}
