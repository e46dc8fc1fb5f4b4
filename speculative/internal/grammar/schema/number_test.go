package schema_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Bounds must hold for a validator that is exact, and for one that rounds to float64.
func TestRandomRangesAgreeWithFloats(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	draw := func() float64 {
		digits := []float64{0, 1, 9, 10, 99, 105, 1234, random.Float64()}[random.IntN(8)]
		f, _ := strconv.ParseFloat(fmt.Sprintf("%ve%d", digits, []int{0, 0, 0, -1, -2, 1, -7, 19, -30, 200}[random.IntN(10)]), 64)
		return f * float64(1-2*random.IntN(2))
	}
	for range 150 {
		low, high := draw(), draw()
		if low, high = min(low, high), max(low, high); low == high {
			continue
		}
		lowName, highName := []string{"minimum", "exclusiveMinimum", "x"}[random.IntN(3)], []string{"maximum", "exclusiveMaximum", "y"}[random.IntN(3)]
		within := func(f float64) bool {
			return (f > low || f == low && lowName == "minimum" || lowName == "x") && (f < high || f == high && highName == "maximum" || highName == "y")
		}
		schema := fmt.Sprintf(`{"type":"number",%q:%v,%q:%v}`, lowName, low, highName, high)
		m, validate := compile(t, schema), validator(t, []byte(schema))
		for _, f := range []float64{low, high, (low + high) / 2, draw(), draw(), draw()} {
			for _, f := range []float64{f, math.Nextafter(f, math.Inf(1)), math.Nextafter(f, math.Inf(-1)), f * 10, f / 10} {
				if f == 0 || math.Abs(f) > 1e-307 {
					asGo, _ := json.Marshal(f + 0)
					for _, text := range []string{string(asGo), strconv.FormatFloat(f+0, 'g', -1, 64)} {
						require.Equal(t, within(f), byBytes.takes(t, m, text), "%s\n%s", schema, text)
					}
				}
			}
		}
		assert.Equal(t, 5, checkWalks(t, schema, m, func(text string) error {
			var f float64
			if err := json.Unmarshal([]byte(text), &f); err != nil || !within(f) {
				return fmt.Errorf("as a float64 it is %v: %w", f, err)
			}
			return validate(text)
		}, random, 5))
	}
}

func TestRandomIntegersAgreeWithArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for range 60 {
		low, divisor := random.IntN(400)-250, []int{1, 1, 2, 7, 10, 30}[random.IntN(6)]
		high := low + 31 + random.IntN(200)
		schema := fmt.Sprintf(`{"type":"integer","exclusiveMinimum":%d,"maximum":%v,"multipleOf":%d}`, low, float64(high)+0.5, divisor)
		m := compile(t, schema)
		for n := -300; n < 500; n++ {
			require.Equal(t, n > low && n <= high && n%divisor == 0, byBytes.takes(t, m, strconv.Itoa(n)), "%s\n%d", schema, n)
		}
	}
}

func TestNumbersFitGoTypes(t *testing.T) {
	spellings(t, `{"type":"integer"}`, strings.Fields("0 9223372036854775807 -9223372036854775808"),
		strings.Fields("9223372036854775808 -9223372036854775809 1.0 1e3 -0 01 +1"))
	spellings(t, `{"type":"integer","minimum":0,"maximum":18446744073709551615}`, []string{"18446744073709551615"}, []string{"18446744073709551616"})
	spellings(t, `{"type":"integer","minimum":1e30}`, []string{"1" + strings.Repeat("0", 30)}, []string{strings.Repeat("9", 30)})
	spellings(t, `{"type":"integer","enum":[1.0,2e1]}`, strings.Fields("1 20"), strings.Fields("1.0 2e1"))
	spellings(t, `{"type":"number"}`, strings.Fields("0 -0.0 1.0 1e3 1E+03 9.9e307 1e-07"),
		strings.Fields("1e309 1e-400 1. .5 NaN 0."+strings.Repeat("1", 23)+" "+strings.Repeat("1", 22)))
	spellings(t, `{"not":{"type":"integer"}}`, []string{"0.5"}, []string{"1.0", "1.00000000000000000001", "0.99999999999999999999"})
}

func TestOutputDecodesIntoTheTypeThatGaveItsSchema(t *testing.T) {
	type record struct {
		Small  int8
		Port   uint16
		Count  int
		Size   uint64
		Weight *float64 `json:"weight,omitempty"`
		Pair   [2]uint32
		Tags   []string
		Scores map[string]uint
		Inner  struct{ Done bool }
		Extra  any
	}
	described, err := jsonschema.For[record](nil)
	require.NoError(t, err)
	schema, err := json.Marshal(described)
	require.NoError(t, err)
	decode := func(text string) error {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		return decoder.Decode(new(record))
	}
	assert.Equal(t, 200, checkWalks(t, string(schema), compile(t, string(schema)), decode, rand.New(rand.NewPCG(6, 6)), 200))
}
