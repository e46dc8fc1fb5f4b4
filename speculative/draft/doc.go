// Package draft holds ready-made implementations of [speculative.Draft].
//
//   - An EAGLE head is one layer, trained for one target, that reads the
//     target's hidden states. [OpenMTP] opens a model's own prediction layer as one.
//   - A [Block] draft, such as DFlash, reads those too, and guesses several
//     tokens in one pass.
//   - [Model] drafts with a smaller model that shares the target's tokenizer.
//   - [Suffix] needs no weights: it repeats what followed the same tokens earlier
//     in the text.
//
// A draft changes only the speed of decoding, never its output.
package draft
