package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestFlagsAreChecked(t *testing.T) {
	defer func(name string, count int) { *family, *repeats = name, count }(*family, *repeats)
	*family = "kimi-k4"
	require.ErrorContains(t, run(t.Context()), "kimi-k3")
	*family, *repeats = "all", 0
	require.ErrorContains(t, run(t.Context()), "-repeats must be at least 1")
	defer func() { *keep = "" }()
	*family, *keep = "", t.TempDir()
	require.ErrorContains(t, run(t.Context()), "need -family")
}

// Each must answer a chat, as bench has it do.
func TestFullSizeFamiliesAnswer(t *testing.T) {
	if os.Getenv("EAGLET_TEST_FULL_SIZE") == "" {
		t.Skip("set EAGLET_TEST_FULL_SIZE=1 to write models of up to 3 GB")
	}
	for _, f := range madeup.Families {
		t.Run(f.Name, func(t *testing.T) {
			require.NoError(t, withModel(f, func(dir string) error {
				e, err := engine.Open(t.Context(), dir, engine.Options{Draft: engine.DraftNone})
				require.NoError(t, err)
				for _, err := range e.Chat(t.Context(), []chat.Message{{Role: "user", Content: "Hi"}}, engine.Request{MaxTokens: 2, IgnoreEnd: true}) {
					require.NoError(t, err)
				}
				return e.Close()
			}))
		})
	}
}
