package engine_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// trip has its fields out of alphabetical order.
type trip struct {
	Town string `json:"town" jsonschema:"where to go"`
	Days int    `json:"days"`
}

func TestChatAsShowsTheSchemaAndReadsTheAnswer(t *testing.T) {
	m := scripted.New(t)
	const instruction = `Answer in JSON that follows this schema: {"type":"object","properties":{"town":{"type":"string","description":"where to go"},` +
		`"days":{"type":"integer"}},"required":["town","days"],"additionalProperties":false}`
	m.Reply(t, instruction, `Short.</think>{"town": "Oslo", "days": 2}`)
	e := m.Engine(t, engine.Limits{})

	var prompt string
	req := engine.Request{Ended: func(s engine.Summary) { prompt = m.Tokenizer.Decode(s.Prompt) }}
	for _, messages := range [][]chat.Message{userSays("Plan."), {{Role: "user", Parts: []chat.Part{{Text: "Plan."}}}}, {{Role: "system", Content: "Plan."}}} {
		before := fmt.Sprint(messages)
		got, err := engine.ChatAs[*trip](t.Context(), e, messages, req)
		require.NoError(t, err)
		require.Equal(t, &trip{"Oslo", 2}, got)
		require.Contains(t, prompt, "Plan.")
		require.Equal(t, before, fmt.Sprint(messages))
	}

	for _, limit := range []int{3, 20} { // within the reasoning, and within the value
		got, err := engine.ChatAs[trip](t.Context(), e, userSays("Plan."), engine.Request{MaxTokens: limit})
		require.ErrorIs(t, err, engine.ErrIncomplete)
		require.Zero(t, got)
	}
}

func TestChatAsTakesNoCutNumber(t *testing.T) {
	m := scripted.New(t)
	m.Reply(t, `{"type":"integer"}`, "</think>123456")
	e := m.Engine(t, engine.Limits{})
	_, err := engine.ChatAs[int](t.Context(), e, userSays("Count."), engine.Request{MaxTokens: 4})
	require.ErrorIs(t, err, engine.ErrIncomplete)
	got, err := engine.ChatAs[int](t.Context(), e, userSays("Count."), engine.Request{})
	require.NoError(t, err)
	require.Equal(t, 123456, got)
}

func TestChatAsKeepsAFloat32InRange(t *testing.T) {
	m := scripted.New(t)
	m.Reply(t, `"maximum":3.4e+38}`, "</think>1.5e38")
	got, err := engine.ChatAs[float32](t.Context(), m.Engine(t, engine.Limits{}), userSays("Weigh."), engine.Request{})
	require.NoError(t, err)
	require.Equal(t, float32(1.5e38), got)
}

func TestChatAsFollowsEncodingJSON(t *testing.T) {
	type embedded struct{ Host netip.Addr }
	type event struct {
		embedded
		At     time.Time
		Size   json.Number
		Extra  json.RawMessage
		Note   string   `json:",omitempty"`
		Hidden chan int `json:"-"`
	}
	m := scripted.New(t)
	m.Reply(t, "false}", `</think>{"Host": "10.0.0.1", "At": "2020-02-03T04:05:06Z", "Size": 1.5, "Extra": {"a": true}}`)
	got, err := engine.ChatAs[event](t.Context(), m.Engine(t, engine.Limits{}), userSays("Log."), engine.Request{MaxTokens: 200})
	require.NoError(t, err)
	require.Equal(t, event{
		embedded: embedded{netip.AddrFrom4([4]byte{10, 0, 0, 1})}, At: time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC), Size: "1.5", Extra: []byte(`{"a": true}`),
	}, got)
}

func TestChatAsTakesTheRequestsGrammar(t *testing.T) {
	g, err := grammar.Schema([]byte(`{"const": {"town": "Bergen", "days": 9}}`))
	require.NoError(t, err)
	var unchanged bool
	m := scripted.New(t)
	e := m.Engine(t, engine.Limits{})
	got, err := engine.ChatAs[trip](t.Context(), e, userSays("Weather?"), engine.Request{
		Grammar: g, Template: chat.TemplateOptions{Tools: []chat.Tool{{Name: "weather"}}},
		Ended: func(s engine.Summary) { unchanged = !strings.Contains(m.Tokenizer.Decode(s.Prompt), "schema") },
	})
	require.NoError(t, err)
	require.Equal(t, trip{"Bergen", 9}, got, "and not the calls that the model would make")
	require.True(t, unchanged)

	_, err = engine.ChatAs[[]int](t.Context(), e, userSays("Hello"), engine.Request{Grammar: g})
	require.ErrorContains(t, err, "does not fit []int")
}

func TestChatAsEnforcesAndShowsKeywordTags(t *testing.T) {
	type Score struct {
		Stars int8 `json:"stars" minimum:"1" maximum:"500"`
	}
	type review struct {
		Score
		Moods []string `json:"moods" enum:"happy, sad" minItems:"1" maxItems:"2"`
		Notes map[string]struct {
			Size *int   `enum:"7,9"`
			Code string `pattern:"^[a-z]+$" minLength:"2" maxLength:"3"`
			Day  string `format:"date"`
		} `json:"notes"`
	}
	m := scripted.New(t)
	m.Reply(t, "false}", `</think>{"stars": 2, "moods": ["sad"], "notes": {}}`)
	var prompt string
	got, err := engine.ChatAs[review](t.Context(), m.Engine(t, engine.Limits{}), userSays("Rate."), engine.Request{
		Ended: func(s engine.Summary) { prompt = m.Tokenizer.Decode(s.Prompt) },
	})
	require.NoError(t, err)
	require.Equal(t, []string{"sad"}, got.Moods)
	_, schema, _ := strings.Cut(prompt, "this schema: ")
	require.JSONEq(t, `{"type": "object", "required": ["stars", "moods", "notes"], "additionalProperties": false, "properties": {
		"stars": {"type": "integer", "minimum": 1, "maximum": 127},
		"moods": {"type": ["null", "array"], "minItems": 1, "maxItems": 2, "items": {"type": "string", "enum": ["happy", "sad"]}},
		"notes": {"type": "object", "additionalProperties": {
			"type": "object", "required": ["Size", "Code", "Day"], "additionalProperties": false, "properties": {
				"Size": {"type": ["null", "integer"], "enum": [7, 9, null]},
				"Code": {"type": "string", "pattern": "^[a-z]+$", "minLength": 2, "maxLength": 3},
				"Day": {"type": "string", "format": "date"}}}}}}`, schema[:strings.LastIndex(schema, "}")+1])
}

func TestChatAsNamesAGrammarThatIsNotJSON(t *testing.T) {
	g, err := grammar.Choice("neutral")
	require.NoError(t, err)
	_, err = engine.ChatAs[string](t.Context(), scripted.New(t).Engine(t, engine.Limits{}), userSays("Hello"), engine.Request{Grammar: g})
	require.ErrorIs(t, err, speculative.ErrInvalid)
	require.ErrorContains(t, err, "not JSON")
}

func refusalOf[T any](t *testing.T, e *engine.Engine, req engine.Request) error {
	_, err := engine.ChatAs[T](t.Context(), e, userSays("Hello"), req)
	require.ErrorIs(t, err, speculative.ErrInvalid)
	return err
}

func TestChatAsRefusesBeforeItRuns(t *testing.T) {
	type tree struct{ Children []tree }
	type renamed struct {
		trip `json:"trip"`
	}
	type quoted struct {
		N int `json:"n,string"`
	}
	type keyworded struct {
		Mood string `jsonschema:"enum=happy,enum=sad"`
	}
	type misplaced struct {
		N int `maxLength:"3"`
	}
	type misspelled struct {
		N []int `enum:"1,two"`
	}
	e, none := scripted.New(t).Engine(t, engine.Limits{}), engine.Request{}
	for cause, err := range map[string]error{
		"cycle":                          refusalOf[tree](t, e, none),
		"chan int":                       refusalOf[struct{ C chan int }](t, e, none),
		"map key":                        refusalOf[map[int]string](t, e, none),
		"field N, big.Int has":           refusalOf[struct{ N *big.Int }](t, e, none),
		"field E, error is an":           refusalOf[struct{ E error }](t, e, none),
		"field trip, an embedded":        refusalOf[renamed](t, e, none),
		"exported struct":                refusalOf[struct{ *trip }](t, e, none),
		"option string":                  refusalOf[quoted](t, e, none),
		"field Mood, its jsonschema tag": refusalOf[keyworded](t, e, none),
		"field N, the tag maxLength":     refusalOf[misplaced](t, e, none),
		`invalid value "1,two"`:          refusalOf[misspelled](t, e, none),
	} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, cause)
	}
	require.ErrorContains(t, refusalOf[trip](t, e, engine.Request{Stop: []string{"}"}}), "Stop")
	require.ErrorContains(t, refusalOf[trip](t, nil, none), "Open or New")
	require.Zero(t, e.Metrics().PromptTokens)
}

func TestSmolLM2FillsAStruct(t *testing.T) {
	e := open(t, fixture.Download(t, engine.Resolve, fixture.SmolLM2), engine.Options{})
	got, err := engine.ChatAs[trip](t.Context(), e, userSays("We are going to Oslo for 3 days."), engine.Request{MaxTokens: 100})
	require.NoError(t, err)
	require.Equal(t, trip{"Oslo", 3}, got)
}
