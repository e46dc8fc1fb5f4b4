package draft

import (
	"context"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// OpenMTP loads the multi-token prediction (MTP) layer from the checkpoint of a whole model. It reads the layers of
// DeepSeek-V3 (num_nextn_predict_layers) and Qwen3.5 (mtp_num_hidden_layers), but not one with
// mtp_use_dedicated_embeddings. If there are several layers, the first drafts every position and the others are
// skipped. The layer may be stored in another format than the model.
//
// The layer drafts as an EAGLE head does, from the model's state after its final norm. It keeps the first token's
// embedding, as transformers does, whereas vLLM sets that to zero for DeepSeek-V3.
//
// The target must have [speculative.TargetInfo.FinalTaps], and must outlive the draft. If it is a target.Model on the
// same backend, the two share one embedding and one output matrix. With pipeline stages, the last stage holds a
// second copy of the embedding. The options may not set Taps, TapStream, RopeTheta or AttentionFactor.
func OpenMTP(ctx context.Context, dir string, target speculative.Target, opts EagleOptions) (*Eagle, error) {
	if target == nil || len(opts.Taps) > 0 || opts.TapStream != "" || opts.RopeTheta != 0 || opts.AttentionFactor != 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "an MTP layer needs a target, and takes no taps, rope_theta or attention_factor")
	}
	c, err := models.ReadMTP(dir)
	if err != nil {
		return nil, err
	}
	info := c.Info()
	e := &Eagle{name: c.String(), width: info.HiddenSize}
	e.head = head{info: info, ahead: 1, logitScale: 1, catchUp: e.catchUp}
	err = e.open(ctx, dir, e, target, opts, 1, func(m nn.Module, _, _ quant.Matrix) func(string) bool {
		e.net = c.Load(m, nn.LentBy(target))
		return func(tensor string) bool { return !c.Loads(tensor) } // the target accounts for those
	})
	if err != nil {
		return nil, err
	}
	e.logits = make([]float32, info.Vocabulary)
	return e, nil
}
