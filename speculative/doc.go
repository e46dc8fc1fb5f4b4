// Package speculative is the algorithm of speculative decoding, without any model or device. Most programs use it
// through package engine.
//
// A [Decoder] runs rounds. In each round a [Draft] proposes some tokens, the [Target] model computes the logits for
// all of them in one pass, and a [Verifier] accepts those that the target would have chosen. The decoder chooses the
// number of proposed tokens from the speed that it measures.
//
// The random numbers used in sampling depend only on the seed, the position and the token. With the default verifier
// and a [TargetInfo.BitExact] target, a seed therefore gives the same tokens with any draft or none, at any
// temperature.
//
// You can implement each of those interfaces, and [Mask]. [DraftFunc] and [SessionTarget] are shortcuts, and package
// spectest checks an implementation against its contract.
//
// Unless its documentation says otherwise, nothing here is safe for concurrent use. A slice that is passed to an
// interface's method is read-only, and valid only during that call.
//
// # Choosing tokens on a device
//
// Copying logits from a GPU is slow, so a [Step] carries a [PickRule] for each row of logits. A target may apply the
// rules on its device and return [PickedRows]. If the draft uses the same device, its proposal can stay there too;
// see [Queue]. Logits are still copied to the host in these cases:
//
//   - Logprobs need one row for each token of output.
//   - A [GrammarMask] needs a row when it bans the token that the device chose. With TopK, TopP or MinP, it needs a
//     row wherever it is not loose.
//   - A bias, penalties, MinTokens, any other mask, and the verifiers [Rejection] and [Block] need every row that is
//     sampled.
//
// Where a token is chosen depends only on the request and the target, never on the draft or the batch, so a seed
// still gives one text.
package speculative
