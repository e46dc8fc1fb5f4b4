package parser_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func toolsNamed(names ...string) (opts chat.TemplateOptions) {
	for _, name := range names {
		opts.Tools = append(opts.Tools, chat.Tool{Name: name})
	}
	return opts
}

func TestAMangledKimiIDIsResolvedAgainstTheTools(t *testing.T) {
	dir := chattest.KimiWithTools(t)
	for _, c := range []struct {
		tools, ids []string
		want       string // or the id itself
	}{
		{list("weather", "the"), list("functions_weather_1", "functions.weather_1", "functions-weather-1", "functions:weather:0",
			"weather_1", "call_weather_0", "functionsweather5", "Functions_Weather_1", "functions.WEATHER:0", "weather",
			"functions.weather: 3", "functions. weather :3", "weather:call_x"), "weather"},
		{list("get", "get-weather"), list("functions_get_weather_1", "functionsgetweather1", "GetWeather:0"), "get-weather"},
		{list("weather", "weather_1"), list("functions_weather_1", "weather_1", "functions.weather_1", "functions_weather_1_0"), "weather_1"},
		{list("weather", "weather_1"), list("functions_weather_2", "functions.weather:1"), "weather"},
		{list("weather", "weather_1", "functions_weather_1"), list("functions_weather_1", "functions.functions_weather_1:0"), "functions_weather_1"},
		{list("Weather", "weather", "weather"), list("functions_weather_1", "functions.weather:0"), "weather"},
		{list("functions.f"), list("functions.f:0", "functions.functions.f:0"), "functions.f"},
		{list("my tool@2"), list("functions.my tool@2:0", "functions_my_tool@2_0"), "my tool@2"},

		{list("weather", "weather2"), list("functions.weather_2:0"), "weather_2"},
		{list("weather"), list("functions.delete_weather:0", "delete_weather:0", "delete_weather"), "delete_weather"},
		{list("weather"), list("functions.call_weather:0"), "call_weather"},
		{list("weather", "back"), list("functions_delete_weather_0", "weather_report_1", "callback"), ""},
		{list("Weather", "WEATHER"), list("functions_weather_1"), ""},
		{list("a.b", "a-b"), list("functions_a_b_1"), ""},
	} {
		f := loadFormat(t, dir, toolsNamed(c.tools...), false)
		for _, id := range c.ids {
			want := c.want
			if want == "" {
				want = id
			}
			got := f.parseWhole(t, "⟩⟦⌈"+id+"¦{}⌉⟧")
			require.Equal(t, list(want+" {}"), got.CallTexts(), "%s among %q", id, c.tools)
			assert.Regexp(t, `^functions\.\Q`+want+`\E:\d+$`, got.Calls[0].ID)
		}
	}
}

func TestAKimiIDWithoutANameNeedsArgumentsThatFitOneTool(t *testing.T) {
	f := loadFormat(t, chattest.KimiWithTools(t), chat.TemplateOptions{Tools: []chat.Tool{
		{Name: "weather", Parameters: json.RawMessage(`{"properties": {"city": {}, "unit": {}}, "required": ["city"]}`)},
		{Name: "time", Parameters: json.RawMessage(`{"properties": {"city": {}, "zone": {}}, "required": ["city"]}`)},
		{Name: "log", Parameters: json.RawMessage(`{"properties": {"level": {}}, "required": ["level"], "additionalProperties": true}`)},
		{Name: "ping"},
	}}, false)
	for _, id := range append(strings.Fields(`3 call_3 functions.0 functions.:0 call_abc123def456 toolu_01A09q90qw90lq917835
		123e4567-e89b-12d3-a456-426614174000`), "") {
		for arguments, name := range map[string]string{
			`{"city": "⌉", "unit": "C"}`: "weather", `{"level": 1, "a": 2}`: "log", `{}`: "ping",
			`{"city": "Oslo"}`: "", `{"unit": "C"}`: "", `{"city": "Oslo", "unit": "C", "a": 1}`: "", `{city}`: "",
		} {
			stream := "⟦⌈" + id + "¦" + arguments + "⌉⟧"
			want := parseCase{stream: stream, content: stream}
			if name != "" {
				want = parseCase{stream: stream, calls: list(name + " " + arguments)}
			}
			want.check(t, f.parseWhole(t, "⟩"+stream))
		}
	}
}

func TestPublishedKimiResolvesAMangledID(t *testing.T) {
	dir := chattest.PublishedKimi(t)
	chattest.Write(t, dir, "chat_template.jinja", chattest.PublishedTemplate(t, "moonshotai--Kimi-K2.6.jinja"))
	r := chattest.LoadModel(t, dir).Ask(t, toolsNamed("time"))
	got := r.Parse(t, chattest.Encode(t, r.Tokenizer, chattest.Expand(`So.⟩⟦⌈functions_time_4¦{"zone": "⌉"}⌉⟧`)))
	assert.Equal(t, chattest.Answer{Reasoning: "So.", Calls: []chat.ToolCall{{ID: "functions.time:0", Name: "time", Arguments: chattest.Expand(`{"zone": "⌉"}`)}}}, got)
}
