// Package spectest helps to test implementations of the interfaces in package
// speculative.
//
// [CheckTarget], [CheckDraft] and [CheckVerifier] each test one contract, and
// return an error that lists every fault found. [Target] is a model without
// weights, and [Script] and [Random] are drafts for any target.
package spectest
