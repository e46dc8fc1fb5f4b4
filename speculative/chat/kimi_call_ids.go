package chat

import (
	"slices"
	"strconv"
	"strings"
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

func newKimiIDs(messages []Message) *kimiIDs {
	ids := &kimiIDs{taken: map[string]bool{}}
	for _, m := range messages {
		for _, call := range m.ToolCalls {
			ids.taken[call.ID] = true
		}
	}
	return ids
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

// withKimiIDs returns a copy of messages with Kimi's ids for foreign ones, in calls and results.
// Calls count across the conversation, or within each message for a template that ignores a
// call's id and numbers them so itself.
func withKimiIDs(messages []Message, perMessage bool) []Message {
	messages = slices.Clone(messages)
	ids := newKimiIDs(messages)
	// unanswered lists, by the id given, the ids of calls in the latest message that used it.
	// Some clients give every call the same id, or none.
	unanswered := map[string][]string{}
	for i := range messages {
		m := &messages[i]
		if waiting := unanswered[m.ToolCallID]; m.Role == "tool" && len(waiting) > 0 {
			if len(waiting) > 1 {
				unanswered[m.ToolCallID] = waiting[1:]
			}
			m.ToolCallID = waiting[0]
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for _, call := range m.ToolCalls {
			delete(unanswered, call.ID)
		}
		for j, call := range m.ToolCalls {
			switch {
			case isKimiID(call.ID, call.Name):
				ids.keep(call.ID)
			case perMessage:
				m.ToolCalls[j].ID = kimiID(call.Name, j)
			default:
				m.ToolCalls[j].ID = ids.fresh(call.Name)
			}
			unanswered[call.ID] = append(unanswered[call.ID], m.ToolCalls[j].ID)
		}
	}
	return messages
}
