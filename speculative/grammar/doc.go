// Package grammar constrains a model's output to a JSON Schema, a regular expression or a list of choices.
//
// A [Grammar] describes the outputs that you want. Most programs make one, and put it in an engine's request:
//
//	g, err := grammar.Choice("positive", "negative")
//	...
//	answer, summary, err := engine.Collect(e.Chat(ctx, messages, engine.Request{Grammar: g}))
//
// To use a grammar without the engine, make one [Vocabulary] for the tokenizer. It gives a [Mask] for each
// generation, which goes in a request of package speculative. A mask allows a token only if the output can still be
// completed after it. It allows an end token only where the output is complete.
package grammar
