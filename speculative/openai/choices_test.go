package openai_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/openai"
)

func TestMaxChoicesLimitsNTimesThePrompts(t *testing.T) {
	const twoPrompts = `"prompt": ["1 2", "1 2"]`
	h := scriptedHandler(t, openai.Options{MaxChoices: 4})
	require.Len(t, succeed(t, h, completionsPath, twoPrompts, `"n": 2`).Choices, 4)
	require.Equal(t, "prompt", refused(t, post(h, completionsPath, twoPrompts, `"n": 3`), http.StatusBadRequest).Param)
	require.Equal(t, "n", refused(t, post(h, chatPath, hello, `"n": 5`), http.StatusBadRequest).Param)
}
