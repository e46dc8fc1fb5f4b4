package engine_test

import (
	"encoding/json"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

const defaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct"

// strictTool allows no other properties.
func strictTool(name, description, properties string, required ...string) chat.Tool {
	names, _ := json.Marshal(append([]string{}, required...))
	schema := `{"type":"object","properties":{` + properties + `},"required":` + string(names) + `,"additionalProperties":false}`
	return chat.Tool{Name: name, Description: description, Parameters: json.RawMessage(schema), Strict: new(true)}
}

var errands = []struct {
	tools     []chat.Tool
	questions []string
}{
	{
		[]chat.Tool{strictTool("get_weather", "Get the weather in a city", `"city":{"type":"string"},"unit":{"enum":["celsius","fahrenheit"]}`, "city")},
		[]string{"What's the weather in Paris?", "Is it raining in Oslo and in Rome?", "How hot is 北京, in Fahrenheit?", "Hello!", `Weather for "St. John's", please.`},
	},
	{
		[]chat.Tool{
			strictTool("add", "Add numbers", `"numbers":{"type":"array","items":{"type":"number"},"minItems":2,"maxItems":16}`, "numbers"),
			strictTool("roll_die", "Roll a die", `"sides":{"type":"integer","minimum":2,"maximum":20}`, "sides"),
			strictTool("get_time", "Get the time", ""),
		},
		[]string{"What is 12.5 plus 987?", "Roll a die with 100 sides.", "What time is it?", "Sum -1, 2 and 3e4.", "Tell me a joke."},
	},
	{
		[]chat.Tool{strictTool("book_table", "Book a table",
			`"date":{"type":"string","format":"date"},"guest":{"type":"object","properties":{"name":{"type":"string"},"phone":{"type":"string","pattern":"^[0-9]{3}-[0-9]{4}$"}},"required":["name","phone"],"additionalProperties":false},"outdoors":{"type":"boolean"}`,
			"date", "guest", "outdoors")},
		[]string{"Book for Ann, 555-0101, on 3 May 2027, outdoors.", "A table for José tomorrow.", "Reserve for Li on February 30.", "Indoors, 2027-01-09, Bob, phone 12345.", "Can I eat there?"},
	},
	{
		[]chat.Tool{
			strictTool("send_email", "Send an email", `"to":{"type":"string","format":"email"},"subject":{"type":"string","maxLength":30},"cc":{"anyOf":[{"type":"string"},{"type":"null"}]}`, "to", "subject", "cc"),
			strictTool("search", "Search the web", `"query":{"type":"string"},"limit":{"type":"integer","minimum":1}`, "query"),
		},
		[]string{"Email bob@example.com that I am late.", "Find 3 pages about Mars.", "Write to Ann about lunch.", `Search for C:\temp and <tool_call>.`, "Who wrote Hamlet?"},
	},
}

// There are 200 requests for each model with EAGLET_TEST_EXHAUSTIVE, and otherwise 20.
func TestRealRequiredStrictCallsAreValid(t *testing.T) {
	seeds := uint64(1)
	if effort.Exhaustive() {
		seeds = 10
	}
	for _, model := range []string{fixture.Granite, defaultModel} {
		t.Run(model, func(t *testing.T) {
			e := open(t, fixture.Download(t, engine.Resolve, model), engine.Options{})
			var requests sync.WaitGroup
			var seed uint64
			for _, errand := range errands {
				opts := chat.TemplateOptions{Tools: errand.tools, ToolChoice: chat.ToolChoice{Mode: chat.ToolsRequired}}
				for _, question := range errand.questions {
					prompt, err := e.ChatPrompt(t.Context(), []chat.Message{{Role: "user", Content: question}}, opts)
					require.NoError(t, err)
					for range seeds {
						seed++
						req := engine.Request{Sampling: &speculative.Sampling{Temperature: 0.8, Seed: seed}, MaxTokens: 512}
						requests.Go(func() {
							answer, _, err := engine.Collect(prompt.Generate(t.Context(), req))
							assert.NoError(t, err)
							assert.Empty(t, answer.Content)
							assert.NotEmpty(t, answer.ToolCalls, question)
							for _, call := range answer.ToolCalls {
								i := slices.IndexFunc(errand.tools, func(tool chat.Tool) bool { return tool.Name == call.Name })
								if assert.GreaterOrEqual(t, i, 0, call) {
									assert.NoError(t, validate(errand.tools[i].Parameters, call.Arguments), "%s %q", question, answer.ToolCalls)
								}
							}
						})
					}
				}
			}
			requests.Wait()
		})
	}
}

func TestRealModelsCallAToolUnaskedAndUseItsResult(t *testing.T) {
	tool := errands[0].tools[0]
	tool.Strict = nil
	for _, model := range []string{fixture.Granite, defaultModel} {
		t.Run(model, func(t *testing.T) {
			e := open(t, fixture.Download(t, engine.Resolve, model), engine.Options{})
			ask := func(mode chat.ToolMode, messages ...chat.Message) chat.Message {
				opts := chat.TemplateOptions{Tools: []chat.Tool{tool}, ToolChoice: chat.ToolChoice{Mode: mode}}
				answer, _, err := engine.Collect(e.Chat(t.Context(), messages, engine.Request{Template: opts, Sampling: &speculative.Sampling{}, MaxTokens: 48}))
				require.NoError(t, err)
				t.Logf("%q %q", answer.Content, answer.ToolCalls)
				return answer
			}
			question := chat.Message{Role: "user", Content: "What's the weather in Paris?"}
			call := ask(chat.ToolsAuto, question)
			require.Len(t, call.ToolCalls, 1)
			require.Contains(t, call.ToolCalls[0].Arguments, "Paris")
			for _, mode := range []chat.ToolMode{chat.ToolsAuto, chat.ToolsNone} {
				answer := ask(mode, question, call, chat.Message{Role: "tool", ToolCallID: call.ToolCalls[0].ID, Content: `{"temperature": 18, "sky": "cloudy"}`})
				require.Empty(t, answer.ToolCalls)
				require.Contains(t, answer.Content, "18")
			}

			answer := ask(chat.ToolsNone, question)
			require.Empty(t, answer.ToolCalls)
			require.NotContains(t, answer.Content, "<")
		})
	}
}
