// Package eaglet is a library for lossless speculative decoding, without cgo.
//
// This package holds no code. Start with
// [github.com/eaglet/eaglet/speculative/engine] to run a model, or with
// [github.com/eaglet/eaglet/speculative] to write a Target, Draft or
// Verifier of your own.
package eaglet
