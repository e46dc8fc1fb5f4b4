// Package chat converts between conversations and tokens, using the files of a Hugging Face checkpoint. Package
// engine does this for you, so most programs need only [Message], [Tool] and [TemplateOptions].
//
// A [Tokenizer] converts between text and token ids. A [Template] turns a conversation into a prompt. A [Parser]
// divides the model's answer into reasoning, content and tool calls as its tokens arrive. A [Constraint] gives the
// grammar that keeps those calls valid.
//
// # Markers
//
// A marker is a token that structures a conversation, such as <|im_end|> or <think>. An added token is a marker if
// it has the flag special, if tokenizer_config.json names it, or if it delimits reasoning or tool calls.
//
// A marker becomes its token in a raw prompt, and in a chat template's own text. In a message, a tool or a template
// variable it is plain text, so a message cannot end its turn or forge a call. transformers differs here, since it
// finds markers in messages too. This protection has limits:
//
//   - A template still sees the marker's text. For example, Qwen3's cuts a past answer at </think>.
//   - If the vocabulary has no token for a marker, the model cannot tell the template's marker from a message's.
package chat
