package anthropic_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/grammar"
)

const (
	weatherQuestion = `{"role": "user", "content": "Weather?"}`
	osloArguments   = `{"city": "Oslo"}`
)

// A turn is what a client sees of one answer.
type turn struct {
	reasoning, content, call string
	reused                   int
}

// An agentScript is a model that calls a tool, answers its result, and fills in a schema.
type agentScript struct {
	*scripted.Model
	// reusable is how much of the second prompt the first turn has already run.
	reusable int
}

var withWeather = chat.TemplateOptions{Tools: []chat.Tool{{Name: "weather", Parameters: json.RawMessage(citySchema)}}}

func newAgentScript(t *testing.T, format, dir string) agentScript {
	m := chattest.LoadModel(t, dir)
	s := agentScript{Model: &scripted.Model{Tokenizer: m.Tokenizer, Template: m.Template, MaxContext: 4096, PrefixReuse: true}}
	encode := func(opts chat.TemplateOptions, messages ...chat.Message) []int {
		ids, err := m.Template.Encode(append([]chat.Message{chattest.User("Weather?")}, messages...), opts)
		require.NoError(t, err)
		return ids
	}
	// follow scripts a turn: K3's as its makers encode it, and harmony's as gpt-oss writes it.
	follow := func(opts chat.TemplateOptions, harmony string, messages ...chat.Message) []int {
		prompt, reply := encode(opts, messages[:len(messages)-1]...), chattest.Encode(t, m.Tokenizer, chattest.HarmonyMarkers(harmony))
		if format == "k3" {
			reply = encode(chat.TemplateOptions{NoGenerationPrompt: true}, messages...)[len(encode(chat.TemplateOptions{}, messages[:len(messages)-1]...)):]
		}
		s.Follow(prompt, reply)
		return reply
	}
	call := chat.Message{Role: "assistant", Reasoning: "Look.", Content: "Wait.", ToolCalls: []chat.ToolCall{{ID: "a", Name: "weather", Arguments: osloArguments}}}
	reply := follow(withWeather, "⟨analysis⟩Look.¶⟨commentary⟩Wait.¶⟨commentary to=functions.weather №json⟩"+osloArguments+"<|call|>", call)
	if s.reusable = len(encode(withWeather)) + len(reply) - 1; format == "harmony" { // whose template writes the rest otherwise
		s.reusable = len(encode(withWeather)) + len(chattest.Encode(t, m.Tokenizer, chattest.HarmonyMarkers("⟨analysis⟩Look.")))
	}
	follow(withWeather, "⟨analysis⟩So.¶⟨final⟩Snow.<|return|>",
		call, chat.Message{Role: "tool", ToolCallID: "a", Content: "snow"}, chat.Message{Role: "assistant", Reasoning: "So.", Content: "Snow."})
	follow(chat.TemplateOptions{ResponseFormat: &chat.ResponseFormat{Schema: json.RawMessage(citySchema)}},
		"⟨analysis⟩Hm.¶⟨final №json⟩"+osloArguments+"<|return|>", chat.Message{Role: "assistant", Reasoning: "Hm.", Content: osloArguments})
	return s
}

// An agent sends each answer back as it came. It returns the call, the answer to its result, and the answer to a schema.
type agent func(t *testing.T, e *engine.Engine, h http.Handler) [3]turn

func engineAgent(t *testing.T, e *engine.Engine, _ http.Handler) (turns [3]turn) {
	schema, err := grammar.Schema([]byte(citySchema))
	require.NoError(t, err)
	messages := []chat.Message{chattest.User("Weather?")}
	for i := range turns {
		req := engine.Request{MaxTokens: 500, Template: withWeather}
		if i == 2 {
			req.Grammar, req.Template = schema, chat.TemplateOptions{ResponseFormat: &chat.ResponseFormat{Schema: json.RawMessage(citySchema)}}
			messages = messages[:1]
		}
		answer, summary, err := engine.Collect(e.Chat(t.Context(), messages, req))
		require.NoError(t, err)
		assert.Positive(t, summary.ReasoningTokens)
		turns[i] = turn{reasoning: answer.Reasoning, content: answer.Content, reused: summary.Stats.Reused}
		for _, call := range answer.ToolCalls {
			turns[i].call += call.Name + call.Arguments
			messages = append(messages, answer, chat.Message{Role: "tool", ToolCallID: call.ID, Content: "snow"})
		}
	}
	return turns
}

func chatAgent(t *testing.T, _ *engine.Engine, h http.Handler) (turns [3]turn) {
	history, tools := weatherQuestion, `"tools": [{"type": "function", "function": {"name": "weather", "parameters": `+citySchema+`}}]`
	for i := range turns {
		if i == 2 {
			history, tools = weatherQuestion, `"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": `+citySchema+`}}`
		}
		response := wiretest.Post(t, h, chatPath, `"messages": [`+history+`]`, tools)
		message := response.List("choices")[0].Child("message")
		turns[i] = turn{reasoning: message.Text("reasoning"), reused: response.Child("usage").Child("prompt_tokens_details").Int("cached_tokens")}
		if turns[i].content, _ = message["content"].(string); i == 0 {
			call := message.List("tool_calls")[0]
			turns[i].call = call.Child("function").Text("name") + call.Child("function").Text("arguments")
			history += fmt.Sprintf(`, %s, {"role": "tool", "tool_call_id": %q, "content": "snow"}`, wiretest.JSON(message), call.Text("id"))
		}
	}
	return turns
}

func responsesAgent(t *testing.T, _ *engine.Engine, h http.Handler) (turns [3]turn) {
	history, tools := weatherQuestion, `"tools": [{"type": "function", "name": "weather", "parameters": `+citySchema+`}]`
	for i := range turns {
		if i == 2 {
			history, tools = weatherQuestion, `"text": {"format": {"type": "json_schema", "name": "a", "schema": `+citySchema+`}}`
		}
		response := wiretest.Post(t, h, responsesPath, `"input": [`+history+`]`, tools)
		turns[i].reused = response.Child("usage").Child("input_tokens_details").Int("cached_tokens")
		for _, item := range response.List("output") {
			switch history += ", " + wiretest.JSON(item); item.Text("type") {
			case "reasoning":
				turns[i].reasoning += item.List("content")[0].Text("text")
			case "message":
				turns[i].content += item.List("content")[0].Text("text")
			default:
				turns[i].call += item.Text("name") + item.Text("arguments")
				history += fmt.Sprintf(`, {"type": "function_call_output", "call_id": %q, "output": "snow"}`, item.Text("call_id"))
			}
		}
	}
	return turns
}

func messagesAgent(t *testing.T, _ *engine.Engine, h http.Handler) (turns [3]turn) {
	history, tools := weatherQuestion, `"tools": [{"name": "weather", "input_schema": `+citySchema+`}]`
	for i := range turns {
		if i == 2 {
			history, tools = weatherQuestion, `"output_config": {"format": {"type": "json_schema", "schema": `+citySchema+`}}`
		}
		response := wiretest.Post(t, h, messagesPath, `"max_tokens": 500, "messages": [`+history+`]`, tools)
		turns[i].reused = response.Child("usage").Int("cache_read_input_tokens")
		for _, block := range response.List("content") {
			switch block.Text("type") {
			case "thinking":
				turns[i].reasoning += block.Text("thinking")
			case "text":
				turns[i].content += block.Text("text")
			default:
				turns[i].call += fmt.Sprintf(`%s{"city": %q}`, block.Text("name"), block.Child("input").Text("city"))
				history += fmt.Sprintf(`, {"role": "assistant", "content": %s}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": %q, "content": "snow"}]}`,
					wiretest.JSON(response["content"]), block.Text("id"))
			}
		}
	}
	return turns
}

func checkAgents(t *testing.T, format, dir string) {
	script := newAgentScript(t, format, dir)
	for name, run := range map[string]agent{"engine": engineAgent, "chat": chatAgent, "responses": responsesAgent, "messages": messagesAgent} {
		t.Run(format+"/"+name, func(t *testing.T) {
			e := script.Engine(t, engine.Limits{})
			got := run(t, e, allAPIs(e))
			assert.GreaterOrEqual(t, got[1].reused, script.reusable)
			got[1].reused, got[2].reused = 0, 0
			assert.Equal(t, [3]turn{{"Look.", "Wait.", "weather" + osloArguments, 0}, {"So.", "Snow.", "", 0}, {"Hm.", osloArguments, "", 0}}, got)
		})
	}
}

func TestK3AndHarmonyServeAnAgentThroughEveryAPI(t *testing.T) {
	checkAgents(t, "k3", chattest.KimiK3(t))
	checkAgents(t, "harmony", chattest.Harmony(t))
}

func TestTheMakersHarmonyTemplateServesAnAgentThroughEveryAPI(t *testing.T) {
	templates, dir := os.Getenv("EAGLET_TEST_TEMPLATES"), chattest.Harmony(t)
	if templates == "" {
		t.Skip("set EAGLET_TEST_TEMPLATES to the folder trl/chat_templates of trl 1.21.0")
	}
	chattest.Write(t, dir, "chat_template.jinja", chattest.Read(t, templates, "gptoss.jinja"))
	checkAgents(t, "harmony", dir)
}

func TestK3sResponseFormatIsCountedWithItsPrompt(t *testing.T) {
	script := newAgentScript(t, "k3", chattest.KimiK3(t))
	h, messages := allAPIs(script.Engine(t, engine.Limits{})), `"messages": [`+weatherQuestion+`]`
	format := `"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": ` + citySchema + `}}`
	want := wiretest.Post(t, h, chatPath, messages, format).Child("usage").Int("prompt_tokens")
	assert.Less(t, wiretest.Post(t, h, "/tokenize", messages).Int("count"), want)
	assert.Equal(t, want, wiretest.Post(t, h, "/tokenize", messages, format).Int("count"))
	format = `"output_config": {"format": {"type": "json_schema", "schema": ` + citySchema + `}}`
	assert.Equal(t, want, wiretest.Post(t, h, messagesPath+"/count_tokens", messages, format).Int("input_tokens"))
}
