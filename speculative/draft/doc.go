// Package draft holds ready-made implementations of [speculative.Draft]. Package engine opens them by name, so you
// need this package only to assemble a decoder yourself.
//
//   - [Eagle] is a layer or two, trained for one target, that guess one token at a time from the target's hidden
//     states. [OpenMTP] opens a model's own multi-token prediction layer as an Eagle.
//   - [Block] also reads the hidden states, but guesses several tokens in one pass. DFlash is an example.
//   - [Model] is a smaller model with the target's tokenizer.
//   - [Suffix] needs no weights. It proposes what followed the same tokens earlier in the text.
//
// On the CPU, the first three propose trees of their likeliest guesses, sized by [speculative.Prices]. They propose
// plain chains if the depth is fixed, if the verifier reads probabilities, or if their logits stay on a device.
//
// A draft changes only the speed of decoding, never its output.
package draft
