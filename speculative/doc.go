// Package speculative is the algorithm of speculative decoding, free of any
// model or device.
//
// A [Draft] proposes tokens, a [Target] scores them all in one pass, and a
// [Verifier] keeps those that the target would have chosen. A [Decoder] repeats
// that round and picks the number of proposals by measured speed.
//
// Sampling noise is keyed by seed, position and token. With the default
// verifier and a [TargetInfo.BitExact] target, a seed therefore gives the same
// tokens with any draft or none, at any temperature.
//
// Unless it says otherwise, nothing here is safe for concurrent use, and slices
// passed to an interface's method are read-only and valid for that call alone.
package speculative
