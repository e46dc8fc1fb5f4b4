package chat

// hermesReader reads the calls of Hermes and Qwen:
//
//	<tool_call>
//	{"name": "NAME", "arguments": JSON}
//	</tool_call>
//
// The end marker may be missing.
type hermesReader struct {
	out sink
	// call is nil between calls.
	call *hermesCall
}

func (r *hermesReader) read(l lexeme) {
	switch {
	case l.is(hermesBegin):
		r.end()
		r.call = &hermesCall{out: r.out, body: []byte(hermesBegin)}
	case r.call == nil:
		r.out.text(l.visible())
	case l.is(hermesEnd):
		r.endCall(hermesEnd)
	case l.kind == specialLexeme:
		r.call.writeSpecial(l.text)
	default:
		if r.call.write(l.text); r.call.failed() {
			r.end()
		}
	}
}

func (r *hermesReader) position() (jsonScanner, bool) {
	if r.call == nil {
		return jsonScanner{}, false
	}
	return r.call.scanner, r.call.begun
}

func (r *hermesReader) end() { r.endCall("") }

func (r *hermesReader) endCall(marker string) {
	if r.call != nil {
		r.call.end(marker)
		r.call = nil
	}
}
