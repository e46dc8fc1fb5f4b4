package serving

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/pyjson"
)

func FuzzABodyIsSplitAsEncodingJSONDoes(f *testing.F) {
	for _, seed := range []string{
		`{}`, " {\n\"a\" :\t1 , \"a\":-2.5e3}\r\n", `{"":null,"\u0061\n":true,"b":false}`, `{"a":"\\","b":"\\\"}],:","\ud800":"é"}`,
		`{"a":[[],{},[1,"]",{"b":"{"}] , null ],"c":{"d":{"e":[0]}}}`, `[]`, `null`, `"{}"`, `{"a":1`, ``,
	} {
		f.Add(seed)
	}
	for _, odd := range []string{"", "\n", "\x1f", "\x7f", "é", "\xff", `\/`, `\"`, `\\`, `\`, `\x`, `"`} {
		for _, before := range []int{0, 1028, 1032} {
			f.Add(`{"url": "` + strings.Repeat("A", before) + odd + strings.Repeat("A", 1032-before) + `", "a": [1]}`)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		var want pyjson.Object
		standard := pyjson.Text([]byte(text))
		body, err := parseObject(t.Context(), []byte(text), math.MaxInt64)
		if json.Unmarshal(standard, &want) != nil || want == nil || !utf8.Valid(standard) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, want, body.fields)
		for _, value := range want {
			if items, got := []json.RawMessage{}, []json.RawMessage{}; value[0] == '[' {
				require.NoError(t, json.Unmarshal(value, &items))
				for item := range elements(value) {
					got = append(got, item)
				}
				require.Equal(t, items, got)
			}
		}
	})
}
