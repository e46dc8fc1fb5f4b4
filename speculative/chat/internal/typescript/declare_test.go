package typescript_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat/internal/typescript"
)

func decode(data []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(value)
}

func declare(schema string) (text string, ok bool, err error) {
	f := typescript.Function{Name: "f", Description: "Does it."}
	err = decode([]byte(schema), &f.Parameters)
	text, tooLong := typescript.Declare([]typescript.Function{f})
	return text, text != "", errors.Join(err, tooLong)
}

// internal/testkit/oracle/kimi_typescript_fixtures.py writes the cases.
func TestDeclareMatchesMoonshot(t *testing.T) {
	data, err := os.ReadFile("testdata/expected.json")
	require.NoError(t, err)
	var cases []struct {
		Functions []typescript.Function
		Digest    string // empty where Moonshot's code fails
	}
	require.NoError(t, decode(data, &cases))
	outcomes := map[bool]int{}
	for i, c := range cases {
		text, err := typescript.Declare(c.Functions)
		require.NoError(t, err)
		ok := text != ""
		outcomes[ok]++
		if assert.Equal(t, c.Digest != "", ok, "case %d: %v", i, c.Functions) && ok {
			assert.Equal(t, c.Digest, fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))), "case %d:\n%s", i, text)
		}
	}
	assert.Greater(t, outcomes[true], 200)
	assert.Greater(t, outcomes[false], 50)
}

func TestNestingIsBounded(t *testing.T) {
	for depth, want := range map[int]bool{64: true, 65: false, 5000: false} {
		_, ok, err := declare(`{"properties": {"a": ` +
			strings.Repeat(`{"type": "array", "items": `, depth) + "true" + strings.Repeat("}", depth) + "}}")
		require.NoError(t, err)
		assert.Equal(t, want, ok, "depth %d", depth)
	}
}

func FuzzDeclare(f *testing.F) {
	f.Add(`{"$defs": {"N": {"$ref": "#/$defs/N"}}, "properties": {"a": {"anyOf": [{"$ref": "#"}, {"enum": [1, "é"]}]}}}`)
	f.Add(`{"properties": {"a": {"type": ["null"], "default": [1e999]}}, "required": "a", "additionalProperties": 1}`)
	f.Fuzz(func(t *testing.T, schema string) {
		if text, ok, _ := declare(schema); ok {
			require.True(t, utf8.ValidString(text))
			require.Contains(t, text, "// Does it.\ntype f = (_: ")
		} else {
			require.Empty(t, text)
		}
	})
}
