package serving

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A Job is what a request asks of the engine.
type Job struct {
	engine.Request
	// N is the number of choices for each prompt.
	N int
	// Choices has N for each prompt in turn.
	Choices []Choice
	Fields  Fields

	request *Request
}

// Fields names the fields of the body that errors blame.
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

// NewJob reads the fields that every API has under one name: those of sampling, no_draft, and
// those that keep clients apart. Of these last, user is the one whose name differs.
func (r *Request) NewJob(user string, fields Fields) *Job {
	return &Job{N: 1, Fields: fields, request: r, Request: engine.Request{
		Sampling: readSampling(r.Body, r.server.Info), NoDraft: r.Body.Flag("no_draft"), CacheKey: r.cacheKey(user),
	}}
}

// Chat finishes the body, makes the conversation's prompt and grammar, reserves their memory, and
// gives the job its choices. It returns the length of the prompt.
func (j *Job) Chat(messages []chat.Message, opts chat.TemplateOptions) (tokens int, err error) {
	r := j.request
	if err := r.Body.Err(); err != nil {
		return 0, err
	}
	prompt, err := r.server.Engine.ChatPrompt(r.Context(), messages, opts)
	if err != nil {
		return 0, r.server.Refusal(err, j.Fields.Prompt)
	}
	if err := j.Compile(prompt, len(opts.Tools) > 0); err != nil {
		return 0, err
	}
	for range j.N {
		j.Choices = append(j.Choices, Choice{Generate: prompt.Generate})
	}
	return len(prompt.Tokens()), r.Held.Grow(BytesOf(prompt.Tokens()) + BytesOf(messages))
}

// Compile builds the grammar of all the choices, and reserves the memory of what they share.
func (j *Job) Compile(prompt *engine.Prompt, hasTools bool) error {
	r := j.request
	bytes, err := prompt.Compile(r.Context(), j.Request)
	field := j.Fields.Grammar
	var ofTool interface{ ToolName() string }
	switch {
	case err == nil:
		return r.Held.Grow(bytes + j.settingsBytes())
	case r.Body.Failed(): // the client has left
		return r.Body.fault
	case j.IgnoreEnd:
		field = "ignore_eos"
	case errors.As(err, &ofTool) && j.Fields.ToolSchema != nil:
		field = j.Fields.ToolSchema(ofTool.ToolName())
	case hasTools && field == "":
		field = "tools"
	case hasTools || field == "": // either may be at fault, or neither
		return BadRequest(err)
	}
	r.Body.refuseGrammar(field, err)
	return r.Body.fault
}

// settingsBytes is about what the bias holds, since a map keeps up to half of its slots free.
func (j *Job) settingsBytes() int { return 32 * len(j.Sampling.Bias) }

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
	if err := r.Body.Err(); err != nil {
		return nil, err
	}
	template, err := s.Engine.Template()
	if err != nil {
		return nil, BadRequest(err)
	}
	// A template can make a prompt far longer than its body, so it may have no more tokens than a raw prompt could.
	ids, err := template.EncodeContext(r.Context(), messages, opts, max(int(min(s.MaxBodyBytes, math.MaxInt32)), s.Info.MaxContext))
	return ids, r.EncodingError(err, promptField)
}

// EncodingError explains the error, if any, of a tokenizer or a template.
func (r *Request) EncodingError(err error, promptField string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, chat.ErrTooLong), r.Context().Err() != nil:
		return r.server.Refusal(err, promptField)
	}
	return BadRequest(err)
}
