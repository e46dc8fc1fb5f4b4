package madeup

import (
	"fmt"
	"os"

	"github.com/eaglet/eaglet/quant"
)

// WithBlank is [WithCheckpoint] for a model of any size, with its routed experts in INT4 or BF16. Its
// matrices are holes in a sparse file, so they take no room and read as zeros.
func WithBlank(s Sizes, experts quant.Format, use func(dir string) error) error {
	c := newBlank(s, experts, s.Vocabulary)
	return c.with(c.model, use)
}

// WithBlankHead is the same for the model's EAGLE-3.1 head. It has one dense layer, takes three
// taps, and loads copies of the model's tables.
func WithBlankHead(s Sizes, use func(dir string) error) error {
	c := newBlank(s, quant.BF16, 0)
	return c.with(c.head, use)
}

const headTaps = 3

func newBlank(s Sizes, experts quant.Format, mostRows int) *checkpoint {
	c := newCheckpoint(s, nil)
	longest := max(mostRows, headTaps*s.Hidden, s.DenseWidth, s.ExpandedWidth())
	c.experts, c.zeros = experts, make([]byte, quant.BF16.FloatBytes()*longest*max(s.Hidden, s.QueryRank, s.LatentRank)) // which is never touched
	return c
}

func (c *checkpoint) head() map[string]any {
	c.linear("fc", c.Hidden, headTaps*c.Hidden)
	for i := range headTaps {
		c.norm(fmt.Sprint("fc_norm.", i), c.Hidden)
	}
	for _, name := range []string{"layers.0.hidden_norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"} {
		c.norm(name, c.Hidden)
	}
	c.latentAttention("layers.0.self_attn.", 2*c.Hidden)
	c.mlp("layers.0.mlp.", projections, c.DenseWidth, c.linear)
	config := c.config()
	config["architectures"], config["num_hidden_layers"] = []string{"Eagle3DeepseekV2ForCausalLM"}, 1
	config["fc_norm"], config["norm_output"] = true, true
	return config
}

// A sparseWriter leaves a hole for what was cut from the start of zeros. The file must be given its size at the end.
type sparseWriter struct {
	file  *os.File
	zeros []byte
	size  int64
}

func (w *sparseWriter) Write(data []byte) (int, error) {
	at := w.size
	if w.size += int64(len(data)); len(data) > 0 && len(w.zeros) > 0 && &data[0] == &w.zeros[0] {
		return len(data), nil
	}
	return w.file.WriteAt(data, at)
}
