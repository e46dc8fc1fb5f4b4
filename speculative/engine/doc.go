// Package engine runs a language model inside a Go program. It is the package that most programs start with.
//
// [Open] loads a model from a folder, or downloads it from the Hugging Face hub. [Engine.Chat] streams an
// answer:
//
//	e, err := engine.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct", engine.Options{
//		Draft: "HuggingFaceTB/SmolLM2-135M-Instruct",
//	})
//	if err != nil {
//		return err
//	}
//	defer e.Close()
//
//	messages := []chat.Message{{Role: "user", Content: "Why is the sky blue?"}}
//	for delta, err := range e.Chat(ctx, messages, engine.Request{MaxTokens: 200}) {
//		if err != nil {
//			return err
//		}
//		fmt.Print(delta.Text)
//	}
//
// # Drafts
//
// The engine uses speculative decoding. In each round, a cheap draft proposes the next few tokens, and the
// model checks them all in one forward pass. With the default verifier, the draft changes only the speed. The
// tokens and their logprobs are the same with any draft or none. [Options.Draft] chooses the draft, and may be
// left empty.
//
// # Choosing a call
//
//   - [Engine.Chat] streams the answer to a conversation. It can also call tools and read images.
//   - [Collect] joins such a stream into one message.
//   - [ChatAs] returns the answer as a value of your own struct type.
//   - [Engine.Generate] continues raw text, and [Engine.GenerateTokens] continues token ids.
//   - The packages speculative/openai and speculative/anthropic serve an engine over HTTP.
//   - [NewPlan] says whether a model fits your GPUs, without downloading its weights.
//   - [New] makes an engine over a model that you implement yourself.
//
// # Concurrency
//
// Open one engine for each model, and share it between all goroutines. It runs their requests in one batch, and
// a request's output does not depend on the others. To cancel a request, cancel its context or leave its loop.
// An engine keeps no conversation, so pass all the messages with each request. It does cache the work for a
// repeated prefix.
//
// # Errors
//
// An error is the last thing that a stream yields. Test for its kind with [errors.Is], since its text may
// change:
//
//   - [speculative.ErrInvalid] means that the request or an option is wrong.
//   - [speculative.ErrContextLength] means that the prompt is too long.
//   - [ErrQueueFull] means that the engine is overloaded, so try again later.
//   - [ErrClosed] means that the engine is shutting down.
//   - [context.Canceled] and [context.DeadlineExceeded] mean that the request's context ended.
//
// Most errors fail only one request. [Engine.Err] reports those that stop the whole engine.
package engine
