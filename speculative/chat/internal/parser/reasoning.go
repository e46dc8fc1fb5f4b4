package parser

// reasoningSink is the sink within reasoning. A call there may be a draft, or a real call of a model
// that did not close its reasoning. So the latest run of calls and the text after it are held in
// both forms until that is known.
type reasoningSink struct {
	out *answer
	// oneCall makes a draft of every call but the last.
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
