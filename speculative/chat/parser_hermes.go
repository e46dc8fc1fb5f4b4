package chat

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
)

// hermesParser reads the calls of Hermes and Qwen:
//
//	<tool_call>
//	{"name": "NAME", "arguments": JSON}
//	</tool_call>
type hermesParser struct {
	out *answer
	// call is nil between calls.
	call *hermesCall
	// Ids count up from a hash of the prompt. So they repeat with the request, yet differ from those
	// of turns that a client has cut from the history.
	nextID uint64
	taken  map[string]bool
}

func newHermesParser(out *answer, prompt []int, messages []Message) *hermesParser {
	var ids []byte
	for _, id := range prompt {
		ids = binary.AppendVarint(ids, int64(id))
	}
	hash := fnv.New64a()
	hash.Write(ids)
	p := &hermesParser{out: out, nextID: hash.Sum64(), taken: map[string]bool{}}
	for _, m := range messages {
		for _, call := range m.ToolCalls {
			p.taken[call.ID] = true
		}
	}
	out.content.hold = jsonSpace
	return p
}

func (p *hermesParser) inCall() bool { return p.call != nil }

func (p *hermesParser) text(text string) {
	if p.call != nil {
		p.call.write(text)
	} else {
		p.out.addContent(text)
	}
}

func (p *hermesParser) marker(marker string, spelled bool) {
	if spelled && p.call != nil && p.call.quoting() {
		p.call.write(marker)
		return
	}
	p.flush()
	if marker == hermesBegin {
		p.call = &hermesCall{out: p.out, newID: p.newID}
	}
}

func (p *hermesParser) flush() {
	if p.call != nil {
		p.call.end()
		p.call = nil
	}
}

func (p *hermesParser) newID() string {
	for {
		id := fmt.Sprintf("call_%016x", p.nextID)
		if p.nextID++; !p.taken[id] {
			return id
		}
	}
}
