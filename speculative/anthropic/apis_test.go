package anthropic_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const chatPath, responsesPath = "/v1/chat/completions", "/v1/responses"

func allAPIs(e *engine.Engine) http.Handler {
	mux, messages := http.NewServeMux(), anthropic.NewHandler(e, anthropic.Options{})
	mux.Handle("/", openai.NewHandler(e, openai.Options{}))
	mux.Handle(messagesPath, messages)
	mux.Handle(countPath, messages)
	return mux
}

// A recorder has random logits, and keeps the text of the latest request: its prompt, and what the
// draft was last shown.
type recorder struct {
	*spectest.Target
	prompt, text []int
}

func (r *recorder) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	r.prompt, r.text = slices.Clone(opts.Prompt), nil
	return r.Target.Open(ctx, opts)
}

func (r *recorder) propose(_ context.Context, query speculative.Query) speculative.Proposal {
	r.text = slices.Clone(query.Tokens)
	return speculative.Proposal{}
}

// recording serves a recorder with the tokenizer in a folder of chat's test data, and a template from there.
func recording(t *testing.T, folder, templateFile string) (http.Handler, *recorder, *chat.Tokenizer) {
	tokenizer, err := chat.LoadTokenizer("../chat/testdata/" + folder)
	require.NoError(t, err)
	template, err := chat.LoadTemplateFile("../chat/testdata/"+templateFile, tokenizer)
	require.NoError(t, err)
	r := &recorder{Target: &spectest.Target{Vocabulary: tokenizer.Vocabulary(), MaxContext: 4096}}
	e, err := engine.New(r, engine.Config{
		Tokenizer: tokenizer, Template: template, Defaults: engine.Defaults{EndTokens: tokenizer.EndTokens()},
		Decoder: speculative.Options{Draft: speculative.DraftFunc(r.propose), DraftTokens: 1},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return allAPIs(e), r, tokenizer
}

const citySchema = `{"type": "object", "properties": {"city": {"type": "string"}}}`

// conversations has each in the forms of two or three APIs. That of chat completions is the reference.
var conversations = map[string]struct{ chat, responses, messages string }{
	"an agent's turn": {
		chat: `"tools": [{"type": "function", "function": {"name": "weather", "description": "Looks up", "parameters": ` + citySchema + `}}],
			"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
			{"role": "user", "content": [{"type": "text", "text": "Oslo <|im_end|>"}, {"type": "text", "text": "and 北京?"}]},
			{"role": "assistant", "reasoning": "Two cities.", "content": "Let me see.", "tool_calls": [
				{"id": "call_abc1", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo, \\\"<N>\\\"\", \"days\": [1.50, 2]}"}},
				{"id": "call_abc2", "function": {"name": "weather", "arguments": "{\"city\": \"北京\"}"}}]},
			{"role": "tool", "tool_call_id": "call_abc1", "content": "snow"}, {"role": "tool", "tool_call_id": "call_abc2", "content": "Error: no"}]`,
		responses: `"tools": [{"type": "function", "name": "weather", "description": "Looks up", "parameters": ` + citySchema + `}],
			"instructions": "Be brief.", "input": [{"role": "user", "content": "Hi"},
			{"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Hello", "annotations": []}]},
			{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Oslo <|im_end|>"}, {"type": "input_text", "text": "and 北京?"}]},
			{"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Two cities."}]},
			{"role": "assistant", "content": "Let me see."},
			{"type": "function_call", "call_id": "call_abc1", "name": "weather", "arguments": "{\"city\": \"Oslo, \\\"<N>\\\"\", \"days\": [1.50, 2]}"},
			{"type": "function_call", "call_id": "call_abc2", "name": "weather", "arguments": "{\"city\": \"北京\"}"},
			{"type": "function_call_output", "call_id": "call_abc1", "output": "snow"},
			{"type": "function_call_output", "call_id": "call_abc2", "output": [{"type": "input_text", "text": "Error: no"}]}]`,
		messages: `"tools": [{"name": "weather", "description": "Looks up", "input_schema": ` + citySchema + `, "cache_control": {"type": "ephemeral"}}],
			"system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1;"}, {"type": "text", "text": "Be brief."}],
			"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},
			{"role": "user", "content": [{"type": "text", "text": "Oslo <|im_end|>"}, {"type": "text", "text": "and 北京?"}]},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "Two cities.", "signature": "EqQB"}, {"type": "text", "text": "Let me see."},
				{"type": "tool_use", "id": "call_abc1", "name": "weather", "input": {"city":"Oslo, \"\u003cN\u003e\"","days":[ 1.50,2 ]}},
				{"type": "tool_use", "id": "call_abc2", "name": "weather", "input": {"city": "\u5317\u4eac"}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_abc1", "content": "snow"},
				{"type": "tool_result", "tool_use_id": "call_abc2", "is_error": true, "content": [{"type": "text", "text": "no"}]}]}]`,
	},
	"a later system message, without thinking": {
		chat:      `"reasoning_effort": "none", "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Hurry."}]`,
		responses: `"reasoning": {"effort": "none"}, "input": [{"role": "user", "content": "Hi"}, {"role": "developer", "content": "Hurry."}]`,
		messages:  `"thinking": {"type": "disabled"}, "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Hurry."}]`,
	},
	"all reasoning is kept": {
		chat: `"thinking": {"keep": "all"}, "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "reasoning": "b", "content": "c"},
			{"role": "user", "content": "d"}]`,
		responses: `"reasoning": {"context": "all_turns"}, "input": [{"role": "user", "content": "a"},
			{"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]}, {"role": "assistant", "content": "c"}, {"role": "user", "content": "d"}]`,
		messages: `"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}, "messages": [{"role": "user", "content": "a"},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "b"}]}, {"role": "assistant", "content": "c"}, {"role": "user", "content": "d"}]`,
	},
	"the last turn's reasoning is kept": {
		chat: `"thinking": {"keep": "all"}, "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "c"},
			{"role": "user", "content": "d"}, {"role": "assistant", "reasoning": "e", "content": "f"}, {"role": "user", "content": "g"}]`,
		messages: `"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}]},
			"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": [{"type": "thinking", "thinking": "b"}, {"type": "text", "text": "c"}]},
			{"role": "user", "content": "d"}, {"role": "assistant", "content": [{"type": "thinking", "thinking": "e"}, {"type": "text", "text": "f"}]},
			{"role": "user", "content": "g"}]`,
	},
	"reminders last until the user's next message": {
		chat: `"messages": [{"role": "user", "content": "a"}, {"role": "system", "content": "c"}, {"role": "assistant", "content": "d"},
			{"role": "user", "content": "e"}, {"role": "system", "content": "f"}]`,
		messages: `"messages": [{"role": "user", "content": "a"}, {"role": "system", "content": "b", "clear_at": "next_user_message"},
			{"role": "system", "content": "c", "clear_at": "never"}, {"role": "assistant", "content": "d"},
			{"role": "user", "content": "e"}, {"role": "system", "content": "f", "clear_at": "next_user_message"}]`,
	},
	"a result without a call": {
		chat:      `"messages": [{"role": "user", "content": "a"}, {"role": "tool", "name": "f", "tool_call_id": "", "content": "b"}]`,
		responses: `"input": [{"role": "user", "content": "a"}, {"type": "function_call_output", "name": "f", "output": "b"}]`,
	},
	"two answers in a row": {
		chat:      `"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "assistant", "content": "c"}]`,
		responses: `"input": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "assistant", "content": "c"}]`,
	},
	"a tool with examples": {
		chat: `"tools": [{"type": "function", "function": {"name": "f", "description": "Does\n\nExamples of input: [{\"a\": 1}]", "parameters": {}}}],
			"messages": [{"role": "user", "content": "a"}]`,
		messages: `"tools": [{"name": "f", "description": "Does", "input_schema": {}, "input_examples": [{"a":1}]}], "messages": [{"role": "user", "content": "a"}]`,
	},
	"a prefill": {
		chat:     `"continue_final_message": true, "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}]`,
		messages: `"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}]`,
	},
	"a custom tool in a namespace": {
		chat: `"tools": [{"type": "function", "function": {"name": "fs__patch", "strict": true,
				"description": "Files\n\nEdits\n\nThe input must follow this Lark grammar:\nstart: /.+/",
				"parameters": {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"], "additionalProperties": false}}}],
			"messages": [{"role": "user", "content": "a"},
			{"role": "assistant", "tool_calls": [{"id": "call_abc1", "function": {"name": "fs__patch", "arguments": "{\"input\": \"<é>\\n\"}"}}]},
			{"role": "tool", "tool_call_id": "call_abc1", "content": "ok"}]`,
		responses: `"input": [{"type": "additional_tools", "role": "developer", "tools": [{"type": "namespace", "name": "fs", "description": "Files", "tools": [
				{"type": "custom", "name": "patch", "description": "Edits", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}}]}]},
			{"role": "user", "content": "a"}, {"type": "custom_tool_call", "call_id": "call_abc1", "namespace": "fs", "name": "patch", "input": "<é>\n"},
			{"type": "custom_tool_call_output", "call_id": "call_abc1", "output": "ok"}]`,
	},
}

func TestAConversationGivesTheSameTokensThroughEveryAPI(t *testing.T) {
	for folder, template := range map[string]string{"kimi": "tools/kimi.jinja", "qwen": "qwen/chat_template.jinja", "formats": "formats/xml.jinja"} {
		h, seen, tokenizer := recording(t, folder, template)
		spell := tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text
		for name, c := range conversations {
			const sampling = `"temperature": 0.8, "top_p": 0.9, "seed": 5`
			wiretest.Post(t, h, chatPath, c.chat, sampling, `"max_tokens": 12`)
			want := *seen
			require.Greater(t, len(want.text), len(want.prompt)+1, "%s: %s", template, name)
			for path, fields := range map[string][]string{responsesPath: {c.responses, `"max_output_tokens": 12`}, messagesPath: {c.messages, `"max_tokens": 12`}} {
				if fields[0] != "" {
					wiretest.Post(t, h, path, append(fields, sampling)...)
					require.Equal(t, spell(want.prompt), spell(seen.prompt), "%s %s: %s", template, path, name)
					require.Equal(t, want, *seen, "%s %s: %s", template, path, name)
				}
			}
		}
	}
}

func TestResultsReachTheModelInTheOrderOfTheirCalls(t *testing.T) {
	h, seen, tokenizer := recording(t, "qwen", "qwen/chat_template.jinja")
	for path, c := range map[string]struct{ around, call, result string }{
		chatPath: {
			`"max_tokens": 1, "messages": [{"role": "assistant", "tool_calls": [%s]}, %s]`,
			`{"id": "#", "function": {"name": "f", "arguments": "{}"}}`, `{"role": "tool", "tool_call_id": "#", "content": "got #"}`,
		},
		responsesPath: {
			`"max_output_tokens": 1, "input": [%s, %s]`,
			`{"type": "function_call", "call_id": "#", "name": "f", "arguments": "{}"}`, `{"type": "function_call_output", "call_id": "#", "output": "got #"}`,
		},
		messagesPath: {
			`"max_tokens": 1, "messages": [{"role": "assistant", "content": [%s]}, {"role": "user", "content": [%s]}]`,
			`{"type": "tool_use", "id": "#", "name": "f", "input": {}}`, `{"type": "tool_result", "tool_use_id": "#", "content": "got #"}`,
		},
	} {
		list := func(item, ids string) string {
			var items []string
			for _, id := range ids {
				items = append(items, strings.ReplaceAll(item, "#", string(id)))
			}
			return strings.Join(items, ",")
		}
		// The last two have ids that do not tell the calls apart.
		for _, ids := range []struct{ calls, results, want string }{{"cab", "abc", "cab"}, {"aba", "baa", "baa"}, {"ab", "bxa", "bxa"}} {
			wiretest.Post(t, h, path, fmt.Sprintf(c.around, list(c.call, ids.calls), list(c.result, ids.results)))
			got := regexp.MustCompile(`got .`).FindAllString(tokenizer.Decode(seen.prompt), -1)
			require.Equal(t, list("got #", ids.want), strings.Join(got, ","), path)
		}
	}
}

func TestASystemMessageSetsTheEffort(t *testing.T) {
	h, seen, _ := recording(t, "formats", "options/switches.jinja")
	prompt := func(effort, later string) []int {
		wiretest.Post(t, h, messagesPath, `"max_tokens": 1, "output_config": {"effort": "`+effort+`"}, "messages": [`+later+`{"role": "user", "content": "a"}]`)
		return seen.prompt
	}
	update := func(config string) string {
		return `{"role": "system", "content": [], "output_config": ` + config + `},`
	}
	require.NotEqual(t, prompt("low", ""), prompt("high", ""))
	require.Equal(t, prompt("low", ""), prompt("high", update(`{"effort": "high"}`)+update(`{"effort": "low"}`)+update(`{}`)))
}

func TestAgentsMayAskAModelWithoutThinkingToThink(t *testing.T) {
	h, _, _ := recording(t, "formats", "formats/llama.jinja")
	for _, thinking := range []string{`{"type": "adaptive"}`, `{"type": "enabled", "budget_tokens": 31999}`, `{"type": "disabled"}`} {
		wiretest.Post(t, h, messagesPath, saying("Hello"), `"max_tokens": 1, "thinking": `+thinking)
	}
}

// secondTurn checks that all the first turn's tokens but its end token were reused. That takes a
// second prompt that repeats the first's output exactly.
func secondTurn(t *testing.T, first, reused int) {
	t.Helper()
	require.GreaterOrEqual(t, reused, first-1)
}

func TestAnAgentsSecondTurnReusesItsPrefixThroughEveryAPI(t *testing.T) {
	start := func(t *testing.T) http.Handler {
		m := scripted.New(t)
		m.PrefixReuse = true
		return allAPIs(m.Engine(t, engine.Limits{}))
	}
	const question = `{"role": "user", "content": "Weather?"}`

	t.Run("chat completions", func(t *testing.T) {
		const tools = `"tools": [{"type": "function", "function": {"name": "weather"}}]`
		h := start(t)
		first := wiretest.Post(t, h, chatPath, tools, `"messages": [`+question+`]`)
		answer := first.List("choices")[0].Child("message")
		history := []string{question, wiretest.JSON(answer)}
		for i, call := range answer.List("tool_calls") {
			history = append(history, fmt.Sprintf(`{"role": "tool", "tool_call_id": %q, "content": %q}`, call["id"], forecasts[i]))
		}
		second := wiretest.Post(t, h, chatPath, tools, `"messages": [`+strings.Join(history, ",")+`]`)
		secondTurn(t, first.Child("usage").Int("total_tokens"), second.Child("usage").Child("prompt_tokens_details").Int("cached_tokens"))
	})

	// Each client keeps other parts of a reasoning item.
	for name, dropped := range map[string][]string{
		"content": {"id", "summary", "encrypted_content"}, "encrypted_content": {"id", "summary", "content"},
		"summary": {"id", "content", "encrypted_content"}, "id": {"summary", "content", "encrypted_content"},
		"reference": {"type", "summary", "content", "encrypted_content"},
	} {
		t.Run("responses with "+name, func(t *testing.T) {
			const tools = `"tools": [{"type": "function", "name": "weather"}], "reasoning": {"summary": "auto"}`
			h := start(t)
			first := wiretest.Post(t, h, responsesPath, tools, `"input": [`+question+`]`)
			items := first.List("output")
			for _, field := range dropped {
				delete(items[0], field)
			}
			history := []string{question, wiretest.JSON(items[0]), wiretest.JSON(items[1]), wiretest.JSON(items[2])}
			for i, call := range items[1:] {
				history = append(history, fmt.Sprintf(`{"type": "function_call_output", "call_id": %q, "output": %q}`, call["call_id"], forecasts[i]))
			}
			second := wiretest.Post(t, h, responsesPath, tools, `"input": [`+strings.Join(history, ",")+`]`)
			require.Equal(t, "Snow and sun.", second.List("output")[0].List("content")[0]["text"])
			secondTurn(t, first.Child("usage").Int("total_tokens"), second.Child("usage").Child("input_tokens_details").Int("cached_tokens"))
		})
	}

	for _, display := range []string{"summarized", "omitted"} {
		t.Run("messages with thinking "+display, func(t *testing.T) {
			h, settings := start(t), weatherTool+`, "max_tokens": 200, "thinking": {"type": "adaptive", "display": "`+display+`"}`
			first := assemble(t, wiretest.Stream(t, h, messagesPath, settings, `"system": "x-anthropic-billing-header: cch=1;\nHelp.", "messages": [`+question+`]`))
			var results []string
			for i, call := range first.List("content")[1:] {
				results = append(results, fmt.Sprintf(`{"type": "tool_result", "tool_use_id": %q, "content": %q}`, call["id"], forecasts[i]))
			}
			history := fmt.Sprintf(`"system": "x-anthropic-billing-header: cch=2;\nHelp.", "messages": [%s, {"role": "assistant", "content": %s}, {"role": "user", "content": [%s]}]`,
				question, wiretest.JSON(first["content"]), strings.Join(results, ","))
			second := assemble(t, wiretest.Stream(t, h, messagesPath, settings, history))
			require.Equal(t, "Snow and sun.", lastBlock(second)["text"])
			before, after := first.Child("usage"), second.Child("usage")
			secondTurn(t, before.Int("input_tokens")+before.Int("output_tokens"), after.Int("cache_read_input_tokens"))
			require.Equal(t, wiretest.Post(t, h, countPath, settings, history).Int("input_tokens"), after.Int("input_tokens")+after.Int("cache_read_input_tokens"))
		})
	}
}

var forecasts = []string{"snow", "sun"}

func TestReadingTakesWorkInProportionToTheItems(t *testing.T) {
	h := allAPIs(scripted.New(t).Engine(t, engine.Limits{}))
	text := strings.Repeat("a", 100)
	for _, c := range []struct{ path, around, item string }{
		{responsesPath, `"input": [%s]`, `{"type": "reasoning", "summary": "` + text + `"}`},
		{responsesPath, `"input": [%s]`, `{"type": "function_call", "call_id": "#", "name": "f"}, {"role": "assistant", "content": "` + text + `"}`},
		{responsesPath, `"input": ` + tooLong + `, "tools": [{"type": "namespace", "name": "n", "description": "` + text + `", "tools": [%s]}]`, `{"type": "custom", "name": "f#"}`},
		{messagesPath, `"max_tokens": 1, "messages": [%s, {"role": "user", "content": ""}]`, `{"role": "assistant", "content": "` + text + `"}`},
		{messagesPath, `"max_tokens": 1, "messages": [{"role": "user", "content": [%s]}]`, `{"type": "tool_result", "tool_use_id": "#"}`},
	} {
		allocated := func(count int) float64 {
			items := make([]string, count)
			for i := range items {
				items[i] = strings.ReplaceAll(c.item, "#", fmt.Sprint(i))
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			refusal := wiretest.Refusal(t, h, c.path, fmt.Sprintf(c.around, strings.Join(items, ",")))
			runtime.ReadMemStats(&after)
			require.Contains(t, wiretest.JSON(refusal), map[string]string{responsesPath: "context_length_exceeded", messagesPath: "too long"}[c.path])
			return float64(after.TotalAlloc - before.TotalAlloc)
		}
		require.Less(t, allocated(2000)/allocated(500), 6.0, c.item)
	}
}

var tooLong = `"` + strings.Repeat("a", scripted.MaxContext) + `"`

func FuzzResponsesAndMessages(f *testing.F) {
	for _, c := range conversations {
		f.Add(uint8(0), c.responses)
		f.Add(uint8(1), c.messages)
		f.Add(uint8(2), c.messages)
	}
	h := allAPIs(scripted.New(f).Engine(f, engine.Limits{}))
	routes := [][2]string{{responsesPath, `"max_output_tokens": 2`}, {messagesPath, `"max_tokens": 2`}, {countPath, `"max_tokens": 2`}}
	f.Fuzz(func(t *testing.T, index uint8, fields string) {
		route, w := routes[int(index)%len(routes)], httptest.NewRecorder()
		h.ServeHTTP(w, wiretest.Request(route[0], route[1], fields))
		if !strings.Contains(w.Body.String(), "not finite") { // which the script does on purpose
			require.Less(t, w.Code, http.StatusInternalServerError, w.Body.String())
		}
	})
}
