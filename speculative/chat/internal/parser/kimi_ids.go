package parser

import (
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// A call's id is the only place where Kimi names the function: functions.NAME:N. The model copies
// the form that it sees in its history, so ids of any other form must not reach it.
const kimiIDPrefix = "functions."

func kimiID(name string, number int) string { return kimiIDPrefix + name + ":" + strconv.Itoa(number) }

func isKimiID(id, name string) bool {
	number, found := strings.CutPrefix(id, kimiIDPrefix+name+":")
	return found && number != "" && strings.Trim(number, "0123456789") == ""
}

// kimiIDs hands out the ids of one conversation.
type kimiIDs struct {
	taken map[string]bool
	// next is the number of the next call, unless its id is taken.
	next int
}

// kimiIDsAfter returns the ids for an answer. They differ from those that the client
// gave, and from those that the prompt has in their place.
func kimiIDsAfter(_ []int, history []message.Message) callIDs {
	ids := &kimiIDs{taken: usedCallIDs(history)}
	for _, m := range history {
		for _, call := range m.ToolCalls {
			ids.adopt(call)
		}
	}
	return ids.assign
}

// adopt returns the id under which the model sees a past call.
func (k *kimiIDs) adopt(call message.ToolCall) string {
	if isKimiID(call.ID, call.Name) {
		return k.keep(call.ID)
	}
	return k.fresh(call.Name)
}

// assign keeps the model's id if it is well-formed and new to the conversation.
func (k *kimiIDs) assign(written, name string) string {
	if k.taken[written] {
		return k.fresh(name)
	}
	return k.adopt(message.ToolCall{ID: written, Name: name})
}

func (k *kimiIDs) keep(id string) string {
	k.taken[id] = true
	k.next++
	return id
}

func (k *kimiIDs) fresh(name string) string {
	for k.taken[kimiID(name, k.next)] {
		k.next++
	}
	return k.keep(kimiID(name, k.next))
}

// withKimiIDs returns a copy of messages in which every call and result has an id of Kimi's form. An id that has
// that form is kept. Calls are numbered across the conversation. With perMessage they are numbered within each
// message, as K2's first template does.
func withKimiIDs(messages []message.Message, perMessage bool) []message.Message {
	ids := &kimiIDs{taken: usedCallIDs(messages)}
	return renameCalls(messages, func(call message.ToolCall, index int) string {
		if perMessage && !isKimiID(call.ID, call.Name) {
			return kimiID(call.Name, index)
		}
		return ids.adopt(call)
	})
}
