package engine_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

func errorOf[T any](_ T, err error) error { return err }

func TestOtherKindsOfCheckpointAreExplained(t *testing.T) {
	ctx, model, b := t.Context(), fixture.Path("llama"), fixture.CPU(t, cpu.Options{Threads: 1})
	m, err := target.Open(ctx, model, target.Options{Backend: b})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	offline := engine.HubOptions{Offline: true}
	kinds := fixture.OtherKinds(t)
	for name, kind := range kinds {
		alone, drafting := engine.Options{Threads: 1, Hub: offline}, engine.Options{Threads: 1, Hub: offline, Draft: kind.Path}
		for way, err := range map[string]error{
			"Open":            errorOf(engine.Open(ctx, kind.Path, alone)),
			"Open's draft":    errorOf(engine.Open(ctx, model, drafting)),
			"NewPlan":         errorOf(engine.NewPlan(ctx, kind.Path, alone, engine.Devices{})),
			"NewPlan's draft": errorOf(engine.NewPlan(ctx, model, drafting, engine.Devices{})),
			"target.Open":     errorOf(target.Open(ctx, kind.Path, target.Options{Backend: b})),
			"OpenEagle":       errorOf(draft.OpenEagle(ctx, kind.Path, m, draft.EagleOptions{Backend: b})),
		} {
			require.ErrorIs(t, err, errors.ErrUnsupported, "%s through %s", name, way)
			require.Regexp(t, kind.Says, err.Error(), "%s through %s", name, way)
		}
	}
	require.ErrorIs(t, errorOf(engine.Open(ctx, kinds["adapter"].Path, engine.Options{})), fs.ErrNotExist)
}

func TestAModelOpensBesideOtherKinds(t *testing.T) {
	dir := fixture.Copy(t, "qwen2")
	for _, name := range []string{"q4.gguf", "adapter_config.json"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	require.Equal(t, 512, open(t, dir, engine.Options{}).Info().MaxContext)
}

func TestAHeadThatCallsItselfLlamaIsNoModel(t *testing.T) {
	dir := fixture.Copy(t, "eagle3-llama")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"architectures": []string{"LlamaForCausalLM"}})
	require.ErrorContains(t, errorOf(engine.Open(t.Context(), dir, engine.Options{Threads: 1})), "can only be a draft")
}
