package serving

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A Job is what a request asks of the engine.
type Job struct {
	engine.Request
	// N is the number of choices for each prompt.
	N int
	// Choices has the N choices of the first prompt, then those of the second, and so on.
	Choices []Choice
	Fields  Fields

	request   *Request
	hasImages bool
}

// Fields names the fields of the body that an error should point to.
type Fields struct {
	// Prompt gave the prompt, and Grammar the job's grammar, if it has one.
	Prompt, Grammar string
	// ToolSchema returns the field with a tool's schema, such as "tools[2].function.parameters".
	ToolSchema func(tool string) string
}

// A Choice is one of the generations that answer a request.
type Choice struct {
	Generate func(context.Context, engine.Request) iter.Seq2[engine.Delta, error]
	// Discard leaves the output's tokens out of the deltas.
	Discard bool
}

// jobFields are those that NewJob reads.
var jobFields = []string{
	"temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "seed",
	"min_tokens", "ignore_eos", "prediction", "no_draft", "safety_identifier", "cache_salt", "extra_key",
}

// NewJob reads the fields that have the same name in every API, and refuses the unsupported fields of
// other servers. The caller reads user, because the APIs name that field differently.
func (r *Request) NewJob(user string, fields Fields) *Job {
	body := r.Body
	j := &Job{N: 1, Fields: fields, request: r, Request: engine.Request{
		Sampling: readSampling(body, r.server.Info), IgnoreEnd: body.Flag("ignore_eos"),
		Prediction: readPrediction(body), NoDraft: body.Flag("no_draft"), CacheKey: r.cacheKey(user),
	}}
	body.Integer("min_tokens", 0, math.MaxInt, &j.MinTokens)
	body.Only(promptExtensions)
	body.Only(outputExtensions)
	return j
}

// Err finishes the body, and returns its first fault.
func (j *Job) Err() error {
	body := j.request.Body
	if j.MaxTokens > 0 && j.MinTokens > j.MaxTokens {
		body.Invalid("min_tokens", "is %d, but the output is limited to %d tokens", j.MinTokens, j.MaxTokens)
	}
	body.Misplaced(promptFields)
	body.Misplaced(outputFields)
	return body.Err()
}

// Chat finishes the body, makes the conversation's prompt and grammar, reserves their memory, and
// gives the job its choices. It returns the length of the prompt.
func (j *Job) Chat(messages []chat.Message, opts chat.TemplateOptions) (tokens int, err error) {
	r := j.request
	if j.IgnoreEnd && slices.ContainsFunc(opts.Tools, func(t chat.Tool) bool { return t.Strict != nil && *t.Strict }) {
		r.Body.Invalid("ignore_eos", "cannot be given with a strict tool")
	}
	if err := j.Err(); err != nil {
		return 0, err
	}
	prompt, err := r.server.Engine.ChatPrompt(r.Context(), orderResults(messages), opts)
	if err != nil {
		return 0, r.server.Refusal(err, j.Fields.Prompt)
	}
	if err := j.Compile(prompt, len(opts.Tools) > 0); err != nil {
		return 0, err
	}
	j.hasImages = r.Body.images > 0
	for range j.N {
		j.Choices = append(j.Choices, Choice{Generate: prompt.Generate})
	}
	return len(prompt.Tokens()), r.Held.Grow(BytesOf(prompt.Tokens()) + BytesOf(messages))
}

// Compile builds the grammar and encodes the prediction, which all the choices share, and reserves their memory.
func (j *Job) Compile(prompt *engine.Prompt, hasTools bool) error {
	r := j.request
	if err := r.Held.Grow(j.settingsBytes()); err != nil {
		return err
	}
	bytes, err := prompt.Compile(r.Context(), j.Request)
	field := j.Fields.Grammar
	var ofTool interface{ ToolName() string }
	switch {
	case err == nil:
		return r.Held.Grow(bytes)
	case r.Body.Failed(): // the client has left
		return r.Body.fault
	case j.Prediction != "" && errors.Is(err, engine.ErrNoTokenizer):
		field = "prediction"
	case j.IgnoreEnd:
		field = "ignore_eos"
	case errors.As(err, &ofTool) && j.Fields.ToolSchema != nil:
		field = j.Fields.ToolSchema(ofTool.ToolName())
	case hasTools && field == "":
		field = "tools"
	case hasTools || field == "": // we cannot tell which field is at fault
		return BadRequest(err)
	}
	r.Body.refuseGrammar(field, err)
	return r.Body.fault
}

// settingsBytes is about the most that the bias and the prediction hold. A map keeps up to half of its
// slots free. The engine encodes a prediction's first MiB, of which each byte may become a token.
func (j *Job) settingsBytes() int { return 32*len(j.Sampling.Bias) + 8*min(len(j.Prediction), 1<<20) }

// choice returns the request for the i-th of a prompt's choices. The first keeps the seed,
// so it is the same whatever N is.
func (j *Job) choice(i int) engine.Request {
	request, sampling := j.Request, *j.Sampling
	if i > 0 {
		sampling.Seed = rand.NewPCG(sampling.Seed, uint64(i)).Uint64()
	}
	request.Sampling = &sampling
	return request
}

// Encode finishes the body, and returns a conversation's prompt even if it does not fit the context.
func (r *Request) Encode(messages []chat.Message, opts chat.TemplateOptions, promptField string) ([]int, error) {
	s := r.server
	r.Body.Ignore(jobFields...) // clients count the same body that they would send for an answer
	r.Body.Only(promptExtensions)
	r.Body.Misplaced(promptFields)
	if err := r.Body.Err(); err != nil {
		return nil, err
	}
	// A template can make a prompt far longer than its body, so stop at the length of the longest raw prompt.
	ids, err := s.Engine.EncodeChat(r.Context(), orderResults(messages), opts, max(int(min(s.MaxTextBytes, math.MaxInt32)), s.Info.MaxContext))
	return ids, r.EncodingError(err, promptField)
}

// EncodingError explains the error, if any, of a tokenizer or a template.
func (r *Request) EncodingError(err error, promptField string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, chat.ErrTooLong), errors.Is(err, speculative.ErrInvalid), errors.Is(err, speculative.ErrContextLength), r.Context().Err() != nil:
		return r.server.Refusal(err, promptField)
	}
	return BadRequest(err)
}
