// Package anthropic serves an engine over HTTP, with Anthropic's Messages API.
//
// docs/serving.md lists the endpoints, the common fields and the errors. This page describes what
// differs from Anthropic's own service.
//
// # Requests
//
//   - max_tokens may be larger than the context. With 0, the prompt is only read into the cache.
//   - Messages may have the role system. One whose clear_at is "next_user_message" is left out once a
//     user's message follows it. If the assistant's message is last, the answer continues it.
//   - Claude Code's system line "x-anthropic-billing-header: ..." is dropped. It changes with each
//     request, and would prevent all reuse of the cache. cache_control is not needed, and is ignored.
//   - A tool's input_examples are added to its description. A result with is_error begins with "Error: ".
//   - The only edit that context_management supports is clear_thinking_20251015.
//   - thread is refused, because nothing is stored. The tool runner of Anthropic's Python SDK then sends
//     the whole conversation instead.
//   - The headers anthropic-version and anthropic-beta do not change an answer.
//
// # Thinking
//
//   - A thinking.type of enabled or adaptive turns thinking on, and disabled or between_tools turns it
//     off. A model whose template has no such switch ignores this.
//   - budget_tokens sets the effort to low below 2,048, to medium below 8,192, and otherwise to high.
//     output_config.effort overrides it, and the effort of the last system message overrides both.
//   - A thinking.display of "omitted" moves the text of a thinking block into its signature.
//   - Signatures are neither secret nor checked. Blocks of redacted_thinking are left out.
//
// # Answers
//
//   - input_tokens leaves out the tokens that came from the cache, which are cache_read_input_tokens. In
//     a stream, message_start counts the whole prompt as input, and message_delta has the final numbers.
//   - An answer that fills the context has the stop reason model_context_window_exceeded.
//   - A prompt that does not fit gets an error that begins with "prompt is too long". Agents look for
//     these words to know when to shorten their history.
//   - An earlier call's input is shown to the model with the spacing of Python's json.dumps. If the model
//     wrote it differently, the next turn reuses the cache only up to that call.
package anthropic
