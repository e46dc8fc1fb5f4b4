package contract

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// mayImport is the drawing in docs/architecture.md. A package may also use what those may import.
var mayImport = map[string][]string{
	"speculative":                   {},
	"speculative/spectest":          {"speculative"},
	"speculative/target":            {"speculative", "mla", "moe", "backend/placement"},
	"speculative/draft":             {"speculative", "mla", "moe", "backend/placement"},
	"speculative/grammar":           {},
	"speculative/chat":              {"speculative/grammar"},
	"speculative/engine":            {"speculative/target", "speculative/draft", "speculative/chat", "backend/cpu", "backend/parallel"},
	"speculative/openai":            {"speculative/engine"},
	"speculative/anthropic":         {"speculative/openai"},
	"mla":                           {"rope", "backend/op"},
	"moe":                           {"backend/op"},
	"rope":                          {"backend"},
	"backend":                       {"quant"},
	"backend/op":                    {"backend"},
	"backend/placement":             {"backend"},
	"backend/cpu":                   {"backend/op"},
	"backend/cuda":                  {"backend/op"},
	"backend/hip":                   {"backend/op"},
	"backend/parallel":              {"backend/placement", "backend/op"},
	"backend/nccl":                  {"backend/parallel"},
	"backend/mpi":                   {"backend/parallel"},
	"backend/backendtest":           {"backend/op"},
	"backend/parallel/paralleltest": {"backend/parallel"},
	"quant":                         {"safetensors"},
	"safetensors":                   {},
}

func below(name string) (all []string) {
	for _, imported := range mayImport[name] {
		all = append(append(all, imported), below(imported)...)
	}
	return all
}

// isPartOf reports whether a private package implements a public one. That of grammar is shared with chat.
func isPartOf(name, private string) bool {
	return strings.HasPrefix(private, name+"/internal/") ||
		name == "speculative/grammar" && strings.HasPrefix(private+"/", "speculative/internal/grammar/")
}

func TestImportsGoOneWay(t *testing.T) {
	seen := 0
	for _, p := range list(t, module+"...") {
		name := folder(p.ImportPath)
		if !isLibrary(name) {
			continue
		}
		seen++
		assert.Contains(t, mayImport, name)
		for _, dependency := range p.Deps {
			switch imported := folder(dependency); {
			case isLibrary(imported):
				assert.Contains(t, below(name), imported, "%s depends on it", name)
			case imported != "" && !isPartOf(name, imported) && top(imported) != "internal":
				assert.NotEmpty(t, mayImport[name], "%s stands alone, but depends on %s", name, imported)
			}
		}
	}
	assert.Len(t, mayImport, seen)
}

func TestOnlyCardsAndCollectivesNeedADynamicLoader(t *testing.T) {
	var dynamic []string
	for _, p := range list(t, module+"...") {
		if name := folder(p.ImportPath); isLibrary(name) {
			if slices.Contains(p.Deps, "github.com/ebitengine/purego") {
				dynamic = append(dynamic, name)
			}
			assert.NotContains(t, p.Deps, "testing", name)
		}
	}
	assert.Subset(t, []string{"backend/cuda", "backend/hip", "backend/mpi", "backend/nccl"}, dynamic)
}
