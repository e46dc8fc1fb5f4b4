package serving

import "strings"

// recalledCost is about how many times its size a text takes while it is rendered and tokenized. The pool
// limits that cost by the size of the body, but a short body can refer to long texts.
const recalledCost = 16

// recentLimit is the part of the buffers that recent answers may take.
func recentLimit(buffers int64) int64 { return buffers / 4 }

// Remember keeps a part of the answer for a while, under an id that is new.
func (j *Job) Remember(id, text string) {
	s := j.request.server
	s.pool.Recent.Add(j.CacheKey, id, strings.Clone(text), recentLimit(s.MaxBufferBytes))
}

// Recall returns what a job of the same client remembered, and reserves the memory to make a prompt
// of it. If there is not enough, it records the error in the body.
func (j *Job) Recall(id string) (text string, found bool) {
	r := j.request
	if text, found = r.server.pool.Recent.Find(j.CacheKey, id); found && !r.Body.Failed() {
		r.Body.fault = r.Held.Grow(recalledCost * len(text))
	}
	return text, found
}
