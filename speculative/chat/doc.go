// Package chat turns text and conversations into tokens, and tokens back into text, from the
// files of a Hugging Face checkpoint.
//
// A special marker such as <|im_end|> is a token in a raw prompt ([Tokenizer.Encode]) and in a
// chat template's own text. Inside a message ([Template.Encode]) it is plain text, so a message
// cannot end its turn or open another.
//
// A [Parser] divides the model's answer into reasoning, content and tool calls as its tokens
// arrive, in the format that the template shows: Kimi K2's, or the Hermes form of Qwen.
package chat
