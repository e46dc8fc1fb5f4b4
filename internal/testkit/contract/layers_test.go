package contract

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// layers lists the top-level folders from the top down. Those of one layer do not import each other.
var layers = [][]string{
	{"examples"}, {"speculative"}, {"mla", "moe"}, {"rope"}, {"backend"}, {"quant"}, {"safetensors"}, {"internal"},
}

func top(folder string) string { return strings.Split(folder, "/")[0] }

func layer(folder string) int {
	return slices.IndexFunc(layers, func(tops []string) bool { return slices.Contains(tops, top(folder)) })
}

func isTestkit(folder string) bool { return strings.HasPrefix(folder+"/", "internal/testkit/") }

// The stand-in GPU is test support too. It is not in testkit because it needs the GPU's private packages.
func isTestSupport(folder string) bool {
	return isTestkit(folder) || strings.HasPrefix(folder+"/", "backend/internal/gpu/standin/")
}

// checkImport returns the rule that an import outside tests breaks.
func checkImport(from, to string) error {
	switch {
	case to == "" || isTestkit(from):
	case isTestSupport(to) && !isTestSupport(from):
		return fmt.Errorf("%s imports %s, which is only for tests", from, to)
	case top(from) == "internal":
		return fmt.Errorf("%s imports %s, but must be a leaf", from, to)
	case top(from) != top(to) && layer(to) <= layer(from):
		return fmt.Errorf("%s imports %s, which is not below it", from, to)
	}
	return nil
}

func TestImportsBetweenFoldersPointDown(t *testing.T) {
	seen := map[string]bool{}
	for _, p := range list(t, module+"...") {
		from := folder(p.ImportPath)
		if from == "" { // the module's root, which has only its comment
			assert.Empty(t, p.Imports)
			continue
		}
		seen[top(from)] = true
		for _, path := range p.Imports {
			assert.NoError(t, checkImport(from, folder(path)))
		}
	}
	assert.ElementsMatch(t, slices.Concat(layers...), slices.Collect(maps.Keys(seen)))
}

func TestAnImportThatPointsUpIsNamed(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"backend/internal/gpu", "rope", "not below it"},
		{"safetensors", "quant", "not below it"},
		{"speculative/internal/hub", "examples/internal/cli", "not below it"},
		{"mla", "moe", "not below it"},
		{"moe", "mla", "not below it"},
		{"internal/shape", "backend", "must be a leaf"},
		{"internal/shape", "internal/guard", "must be a leaf"},
		{"examples/bench", "internal/testkit/fixture", "only for tests"},
		{"backend/cuda", "backend/internal/gpu/standin", "only for tests"},
	} {
		assert.ErrorContains(t, checkImport(c.from, c.to), c.want, "%s imports %s", c.from, c.to)
	}
}
