package quant_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

type patternOracle struct {
	Modules            []string
	Expressions, Globs map[string][]bool
	Groups             []struct {
		Targets [][]string
		Chosen  []int
	}
}

func quoted(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// compressedGroups returns a scheme in which group i rounds activations in groups of i+1.
func compressedGroups(t *testing.T, targets ...[]string) *quant.Scheme {
	var groups []string
	for i, list := range targets {
		groups = append(groups, fmt.Sprintf(`"group_%d":{"targets":%s,"weights":{"num_bits":8,"type":"float","strategy":"channel"},
			"input_activations":{"num_bits":8,"type":"float","dynamic":true,"group_size":%d}}`, i, quoted(list), i+1))
	}
	return parse(t, `{"quant_method":"compressed-tensors","format":"float-quantized","config_groups":{`+strings.Join(groups, ",")+`}}`)
}

// groupOf returns -1 if the module has none.
func groupOf(t *testing.T, s *quant.Scheme, module string) int {
	require.NoError(t, s.Check())
	a, err := s.Activations(fixture.Tensors{}, module)
	require.NoError(t, err)
	return a.Group - 1
}

func TestPatternsMatchAsInPython(t *testing.T) {
	want := fixture.JSON[patternOracle](t, fixture.Path("patterns.json"))
	for expression, matches := range want.Expressions {
		compressed := compressedGroups(t, []string{"re:" + expression}, nil)
		overrides := `"bits":4,"dynamic":{` + quoted("+:"+expression) + `:{"bits":3}}}`
		for i, module := range want.Modules {
			assert.Equal(t, matches[i], groupOf(t, compressed, module) == 0, "%s on %s", expression, module)
			for _, method := range []string{"gptq", "awq"} {
				_, err := under(t, parse(t, `{"quant_method":"`+method+`",`+overrides), method, module)
				assert.Equal(t, matches[i], strings.Contains(fmt.Sprint(err), "bits 3"), "%s: %s on %s", method, expression, module)
			}
		}
	}
	for glob, matches := range want.Globs {
		s := quarkGroups(t, glob)
		for i, module := range want.Modules {
			assert.Equal(t, matches[i], groupOf(t, s, module) == 0, "%s on %s", glob, module)
		}
	}
}

// quarkGroups is as compressedGroups, with one pattern in each.
func quarkGroups(t *testing.T, globs ...string) *quant.Scheme {
	const weight = `"weight":{"dtype":"fp8_e4m3","qscheme":"per_tensor"}`
	var layers []string
	for i, glob := range globs {
		layers = append(layers, fmt.Sprintf(`%s:{%s,"input_tensors":{"dtype":"fp8_e4m3","is_dynamic":true,"group_size":%d}}`, quoted(glob), weight, i+1))
	}
	return parse(t, `{"quant_method":"quark","global_quant_config":{`+weight+`},"layer_quant_config":{`+strings.Join(layers, ",")+`}}`)
}

func TestOverlappingTargetsResolveAsInTheirLibraries(t *testing.T) {
	want := fixture.JSON[patternOracle](t, fixture.Path("patterns.json"))
	for _, c := range want.Groups {
		s := compressedGroups(t, c.Targets...)
		for i, module := range want.Modules {
			assert.Equal(t, c.Chosen[i], groupOf(t, s, module), "%v on %s", c.Targets, module)
		}
	}
	assert.Equal(t, 1, groupOf(t, quarkGroups(t, "*", "lm_head"), "lm_head"))
}

func TestUnreadablePatternsAreNamed(t *testing.T) {
	for _, pattern := range []string{`(`, `a)(b`, `\N{DIGIT ONE}`, "(?=a)" + strings.Repeat("(", 1<<20)} {
		err := compressedGroups(t, []string{"re:" + pattern}, nil).Check()
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "cannot be read")
		require.Less(t, len(err.Error()), 1000)
	}
}

func TestHostilePatternsEnd(t *testing.T) {
	module := strings.Repeat("a", 80) + ".b"
	require.Equal(t, -1, groupOf(t, compressedGroups(t, []string{`re:(a|aa)+\Z`}, nil), module))

	s := compressedGroups(t, []string{`re:(a|aa)+(?=\Z)`}, nil)
	for range 10_000 { // which would take hours if each had its own time
		_, err := s.Activations(fixture.Tensors{}, module)
		require.ErrorContains(t, err, "takes too long")
	}
	_, err := under(t, s, "ct-fp8-channel", module)
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestTheSchemeAtTheTopWinsUnlessItIsEmpty(t *testing.T) {
	for top, want := range map[string]string{`{"quant_method":"outer"}`: "outer", `{}`: "inner", `null`: "inner"} {
		s, err := quant.ParseScheme([]byte(`{"quantization_config":` + top + `,"text_config":{"quantization_config":{"quant_method":"inner"}}}`))
		require.NoError(t, err)
		require.ErrorContains(t, s.Check(), want)
	}
}
