package serving

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat"
)

// orderResults sorts, in place, the results that follow an assistant's calls into the order of those
// calls. The APIs match a result to its call by id, and agents may send results as they finish. Most
// templates print no ids, so the model can match them only by position.
func orderResults(messages []chat.Message) []chat.Message {
	for i, m := range messages {
		if len(m.ToolCalls) < 2 {
			continue
		}
		results := messages[i+1:]
		if end := slices.IndexFunc(results, func(m chat.Message) bool { return m.Role != "tool" }); end >= 0 {
			results = results[:end]
		}
		places := make(map[string]int, len(m.ToolCalls))
		for place, call := range m.ToolCalls {
			places[call.ID] = place
		}
		isStray := func(result chat.Message) bool {
			_, called := places[result.ToolCallID]
			return !called
		}
		if len(places) == len(m.ToolCalls) && !slices.ContainsFunc(results, isStray) { // otherwise the ids cannot be trusted
			slices.SortStableFunc(results, func(a, b chat.Message) int { return cmp.Compare(places[a.ToolCallID], places[b.ToolCallID]) })
		}
	}
	return messages
}
