package parser

// reasoningSink is the sink within reasoning. Models try out calls while they reason, and sometimes make a real one
// without closing their reasoning. So the latest run of calls, and the text after it, are held until what follows
// decides:
//
//   - At </think>, all of it is reasoning, markers included.
//   - At other text and then another call, the earlier calls and the text are reasoning, and the new call is held.
//   - At the end of the answer, the calls are real, and the text after them is content.
//   - If the answer is cut off, the calls are real only if they are complete and no text follows them.
type reasoningSink struct {
	out *answer
	// oneCall makes every call but the last a part of the reasoning.
	oneCall  bool
	verbatim []byte
	calls    []heldCall
	// runEnded is true once more than white space follows the calls, or the last broke off.
	runEnded bool
}

type heldCall struct {
	id, name                string
	arguments, contentAfter []byte
}

func (r *reasoningSink) text(text string) {
	if len(r.calls) == 0 {
		r.out.reasoning.add(text)
		return
	}
	r.source(text)
	r.leftover(text)
	r.runEnded = r.runEnded || !isSpace(text)
}

func (r *reasoningSink) beginCall(id, name string) {
	if r.runEnded || r.oneCall {
		r.release()
	}
	r.calls = append(r.calls, heldCall{id: id, name: name})
}

func (r *reasoningSink) source(text string) { r.verbatim = append(r.verbatim, text...) }

func (r *reasoningSink) arguments(text string) {
	call := &r.calls[len(r.calls)-1]
	call.arguments = append(call.arguments, text...)
}

func (r *reasoningSink) leftover(text string) {
	call := &r.calls[len(r.calls)-1]
	call.contentAfter = append(call.contentAfter, text...)
}

func (r *reasoningSink) brokenOff() { r.runEnded = true }

// release passes on what is held as reasoning.
func (r *reasoningSink) release() {
	if len(r.calls) > 0 {
		r.out.reasoning.add(string(r.verbatim))
	}
	*r = reasoningSink{out: r.out, oneCall: r.oneCall}
}

// confirm passes on what is held as calls and content.
func (r *reasoningSink) confirm() {
	for _, call := range r.calls {
		r.out.beginCall(call.id, call.name)
		r.out.arguments(string(call.arguments))
		r.out.text(string(call.contentAfter))
	}
	*r = reasoningSink{out: r.out, oneCall: r.oneCall}
}
