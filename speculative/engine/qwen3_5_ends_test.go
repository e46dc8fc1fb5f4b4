package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

// Its text_config names only <|endoftext|>. The token that ends a turn is the tokenizer's.
func TestQwen35EndsAtItsConfigsTokenAndItsTokenizers(t *testing.T) {
	dir := addTokenizer(t, fixture.Copy(t, "qwen3.5"), "unknowns") // its end token is 2
	text := fixture.JSON[settings](t, fixture.Path("qwen3.5", "config.json"))["text_config"].(settings)
	text["eos_token_id"] = 9
	fixture.EditJSON(t, dir, "config.json", settings{"text_config": text})
	assert.Equal(t, []int{2, 9}, open(t, dir, engine.Options{}).Info().Defaults.EndTokens)
}
