// Package chat turns text and conversations into tokens, and tokens back into text, from the
// files of a Hugging Face checkpoint.
//
// A special marker such as <|im_end|> is a token in a raw prompt ([Tokenizer.Encode]) and in a
// chat template's own text. Inside a message ([Template.Encode]) it is plain text, so a message
// cannot end its turn or open another.
package chat
