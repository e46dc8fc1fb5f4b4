// Package models has one file for each architecture of target or draft, and the table that names them.
//
// Each file has the same order as its counterpart in transformers. First comes the config, with the keys and
// defaults of config.json. Then come the layers, with the checkpoint's tensor names, and the forward pass. A variant
// reuses the code of its nearest relative. docs/extending.md shows how to add one.
package models

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A Target is a whole model's config, ready to be loaded.
type Target interface {
	// Shape has the vocabulary, the context, the layers and the hidden size.
	Shape() speculative.TargetInfo
	Load(m nn.Module) Network
}

// An Expander is a [Target] whose long prompts have a cheaper form; see [nn.Pass.ExpandFrom].
type Expander interface {
	// ExpandFrom returns the number of new tokens from which that form is cheaper, or 0 if it never is.
	ExpandFrom() int
}

// A Network is a target on a backend.
type Network interface {
	// Embed sets dst to the input of the first layer.
	Embed(dst backend.Tensor, tokens nn.Tokens)
	Layers() []Layer
	// Norm sets dst, which may be src, to the final norm of the last layer's output.
	Norm(dst, src backend.Tensor)
	// Logits sets dst to the logits of states that have been through Norm.
	Logits(dst, hidden backend.Tensor)
	// Tables returns the embedding and the output matrix, for a draft to share.
	Tables() *nn.Tables
	// Skips reports whether a tensor belongs to a part that decoding does without.
	Skips(tensor string) bool
}

// A MixingNetwork has attention residuals. The residual stream that its layers take is several states
// side by side, of which the first is the embedding and the others are undefined at the start.
type MixingNetwork interface {
	Network
	// States returns how many there are.
	States() int
	// Tap sets dst to the running sum of a stream that is about to enter a layer. With mixed, it gives the mixture
	// of states that the layer reads instead. The index after the last layer stands for Norm.
	Tap(dst, stream backend.Tensor, layer int, mixed bool)
}

// A Layer adds its attention, and then its feed-forward block, to the residual stream. Only Attend reads other
// tokens, so FeedForward can be skipped for rows that nothing reads afterwards.
type Layer interface {
	Attend(p *nn.Pass, residual backend.Tensor)
	FeedForward(residual backend.Tensor)
}
