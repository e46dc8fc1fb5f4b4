package anthropic_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestBlocksKeepTheModelsOrderWhateverARoundAccepts(t *testing.T) {
	const section = "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>" +
		osloArguments + "<|tool_call_end|><|tool_calls_section_end|>"
	harmony := chattest.LoadModel(t, chattest.Harmony(t))
	for name, c := range map[string]struct {
		model *scripted.Model
		reply string
		want  []string
	}{
		"text between calls": {
			scripted.New(t), "Hm.</think>A" + section + "B" + section + "C<|im_end|>",
			[]string{"thinking Hm.", "text A", "tool_use ", "text B", "tool_use ", "text C"},
		},
		"reasoning after text": {
			&scripted.Model{Tokenizer: harmony.Tokenizer, Template: harmony.Template, MaxContext: 4096},
			chattest.HarmonyMarkers("⟨analysis⟩Hm.¶⟨commentary⟩A¶⟨analysis⟩So.¶⟨final⟩B<|return|>"),
			[]string{"thinking Hm.", "text A", "thinking \nSo.", "text \nB"}, // the parser puts a line break between sections of one kind
		},
	} {
		m := c.model
		prompt, err := m.Template.Encode([]chat.Message{chattest.User("Order?")}, withWeather)
		require.NoError(t, err)
		reply := chattest.Encode(t, m.Tokenizer, c.reply)
		m.Follow(prompt, reply)
		perfect := speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
			rest := reply[min(len(query.Tokens)-len(prompt), len(reply)):]
			rest = rest[:min(len(rest), query.Budget)]
			return speculative.Proposal{Tokens: rest, Parents: speculative.Chain(speculative.Root, len(rest))}
		})
		for _, depth := range []int{1, 7, 64} {
			e, err := engine.New(m.Target(), engine.Config{
				Decoder: speculative.Options{Draft: perfect, DraftTokens: depth}, Tokenizer: m.Tokenizer, Template: m.Template,
				Defaults: engine.Defaults{EndTokens: reply[len(reply)-1:]},
			})
			require.NoError(t, err)
			var got []string
			// Each text may begin a stop string, so it is held back until something else follows it.
			const stops = `"stop_sequences": ["A!", "B!"]`
			answer := bothWays(t, allAPIs(e), saying("Order?"), stops, `"tools": [{"name": "weather", "input_schema": `+citySchema+`}]`)
			assert.Equal(t, len(reply), answer.Child("usage").Int("output_tokens"), "%s, at depth %d", name, depth)
			for _, block := range answer.List("content") {
				text, _ := block[block.Text("type")].(string)
				got = append(got, block.Text("type")+" "+text)
			}
			assert.Equal(t, c.want, got, "%s, at depth %d", name, depth)
			require.NoError(t, e.Close())
		}
	}
}
