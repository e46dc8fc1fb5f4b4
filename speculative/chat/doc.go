// Package chat turns text and conversations into tokens, and tokens back into text, from the
// files of a Hugging Face checkpoint.
//
// A special marker such as <|im_end|> is a token in a raw prompt ([Tokenizer.Encode]) and in a
// chat template's own text. Inside a message ([Template.Encode]) it is plain text, so a message
// cannot end its turn or open another.
//
// A [Parser] divides the model's answer into reasoning, content and tool calls as its tokens
// arrive, in the format that the template shows. A [Constraint] gives the grammar that holds an
// answer to its tools and to the grammar of its content.
package chat
