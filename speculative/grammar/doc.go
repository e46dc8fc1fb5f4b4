// Package grammar constrains a model's output to a JSON Schema, a regular expression or a list of
// choices.
//
// A [Grammar] says which outputs are wanted. A [Vocabulary], made once for a tokenizer, gives a
// [Mask] for each generation, which package speculative takes. Package engine does both for a
// request that has a grammar.
//
// A mask allows a token only if the output can still be completed after it, and an end token only
// where it is complete.
package grammar
