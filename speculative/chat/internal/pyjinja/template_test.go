package pyjinja

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// expected is written by internal/testkit/oracle/chat_fixtures.py.
type expected struct {
	Variables  map[string]json.RawMessage
	Renderings []struct{ Source, Text string }
	Moment     time.Time
	Dates      map[string]string
}

func readExpected(t *testing.T) (want expected) {
	data, err := os.ReadFile("testdata/expected.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &want))
	require.NotEmpty(t, want.Renderings)
	require.NotEmpty(t, want.Dates)
	return want
}

func render(source string, variables map[string]any) (string, error) {
	template, err := Compile(source, func(text string) string { return text })
	if err != nil {
		return "", err
	}
	return template.Render(context.Background(), variables)
}

func TestRenderMatchesJinja2(t *testing.T) {
	want := readExpected(t)
	variables := map[string]any{}
	for name, value := range want.Variables {
		variables[name] = value
	}
	for _, c := range want.Renderings {
		text, err := render(c.Source, variables)
		assert.NoError(t, err, c.Source)
		assert.Equal(t, c.Text, text, c.Source)
	}
}

func TestStrftimeMatchesPython(t *testing.T) {
	want := readExpected(t)
	for format, date := range want.Dates {
		text, err := strftime(want.Moment, format)
		require.NoError(t, err)
		assert.Equal(t, date, text)
	}
}

func TestStrftimeNowReadsTheClock(t *testing.T) {
	before := time.Now().Format(time.DateOnly)
	text, err := render("{{ strftime_now('%Y-%m-%d') }}", nil)
	require.NoError(t, err)
	assert.Contains(t, []string{before, time.Now().Format(time.DateOnly)}, text)
}

func TestLiteralSeesTextAndStringsButNotCode(t *testing.T) {
	template, err := Compile("a{{ 'b' + c }}", strings.ToUpper)
	require.NoError(t, err)
	text, err := template.Render(t.Context(), map[string]any{"c": "c"})
	require.NoError(t, err)
	assert.Equal(t, "ABc", text)
}

func TestFaultyTemplatesGiveErrors(t *testing.T) {
	for source, want := range map[string]string{
		"a\n{{ b":                     "line 2, a tag is not closed",
		"{{ 'a }}":                    "not closed",
		"{# a":                        "not closed",
		"a\n\n{{ 1 1 }}":              "line 3",
		"{% raw %}a{% endraw %}":      "raw",
		"{{ raise_exception('no') }}": "no",
		"{{ strftime_now('%Q') }}":    "%Q",
		"{{ missing | tojson }}":      "no JSON form",
		"{{ 'a' * -1 }}":              "engine failed",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":   "macros nest",
		"{% set l = [] %}{{ l.append(l) }}{{ l | tojson }}": "nested too deeply",
	} {
		_, err := render(source, nil)
		assert.ErrorContains(t, err, want, source)
	}
}
