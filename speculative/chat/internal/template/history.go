package template

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// reshape rewrites a history that the template would refuse, or print only in part, so that it prints all of it. A
// last message that is continued stays last and unchanged.
func (t *Template) reshape(messages []message.Message, continued bool) []message.Message {
	d, closed := &t.dialect, len(messages)
	if continued {
		closed--
	}
	shaped := slices.Clone(messages[:closed])
	for i := range shaped {
		if shaped[i].Role == "developer" && !d.takesDeveloper {
			shaped[i].Role = "system"
		}
	}
	if d.takesSystem && !d.printsAllSystem(shaped) {
		if shaped = withOneSystemMessage(shaped); !d.isHarmony {
			shaped = withLateSystemAsUser(shaped)
		}
	}
	if d.dropsLaterCalls {
		shaped = withSingleCalls(shaped)
	}
	if shaped = append(shaped, messages[closed:]...); d.isHarmony {
		shaped = t.withHarmonyTurns(shaped)
	}
	return shaped
}

func isSystem(m message.Message) bool { return m.Role == "system" }

// printsAllSystem reports whether the template prints every system message as they stand.
func (d *dialect) printsAllSystem(messages []message.Message) bool {
	first := slices.IndexFunc(messages, isSystem)
	if first >= 0 && slices.ContainsFunc(messages[first+1:], isSystem) {
		return d.takesSecondSystem
	}
	return first <= 0 || d.takesLateSystem
}

// cutRun takes off the messages at the start that belong together.
func cutRun(messages []message.Message, belongs func(message.Message) bool) (run, rest []message.Message) {
	size := 0
	for size < len(messages) && belongs(messages[size]) {
		size++
	}
	return messages[:size], messages[size:]
}

// withOneSystemMessage joins the system messages at the start.
func withOneSystemMessage(messages []message.Message) []message.Message {
	if run, rest := cutRun(messages, isSystem); len(run) > 1 {
		return append([]message.Message{joined(run)}, rest...)
	}
	return messages
}

// withLateSystemAsUser leaves later system messages in their place, so that the prompt before them can be reused.
// They join the user's messages beside them, since some templates insist that the user and the assistant take turns.
func withLateSystemAsUser(messages []message.Message) []message.Message {
	first, messages := cutRun(messages, isSystem)
	shaped := slices.Clone(first)
	for len(messages) > 0 {
		run, rest := cutRun(messages, func(m message.Message) bool { return isSystem(m) || m.Role == "user" })
		if len(run) == 0 {
			run, rest = messages[:1], messages[1:]
		} else if slices.ContainsFunc(run, isSystem) {
			run = []message.Message{joined(run)}
			run[0].Role = "user"
		}
		shaped, messages = append(shaped, run...), rest
	}
	return shaped
}

// joined returns the first message, with the contents of all as its paragraphs.
func joined(messages []message.Message) message.Message {
	first := messages[0]
	if len(messages) > 1 {
		paragraphs := make([]paragraph, len(messages))
		for i, m := range messages {
			paragraphs[i] = contentOf(m)
		}
		setContent(&first, paragraphs...)
	}
	return first
}

// withSingleCalls gives each call a message of its own, and puts its result right after it. The
// first call of a turn keeps the turn's text.
func withSingleCalls(messages []message.Message) (shaped []message.Message) {
	for len(messages) > 0 {
		turns, rest := cutRun(messages, func(m message.Message) bool { return len(m.ToolCalls) > 0 })
		if len(turns) == 0 {
			shaped, messages = append(shaped, messages[0]), messages[1:]
			continue
		}
		var calls, results []message.Message
		for _, m := range turns {
			for call := range slices.Chunk(m.ToolCalls, 1) {
				m.ToolCalls = call
				calls, m = append(calls, m), message.Message{Role: m.Role, Name: m.Name}
			}
		}
		results, messages = cutRun(rest, func(m message.Message) bool { return m.Role == "tool" })
		for i, answers := range answersTo(calls, results) {
			shaped = append(append(shaped, calls[i]), answers...)
		}
	}
	return shaped
}

// answersTo returns the results of each message's only call. Some clients give every call the same id, or none. So
// a result that its id does not place goes to the next unanswered call, or else to the last call.
func answersTo(calls, results []message.Message) [][]message.Message {
	places := map[string][]int{}
	for i, m := range calls {
		places[m.ToolCalls[0].ID] = append(places[m.ToolCalls[0].ID], i)
	}
	answers := make([][]message.Message, len(calls))
	var strays []message.Message
	for _, result := range results {
		free := places[result.ToolCallID]
		if len(free) == 0 {
			strays = append(strays, result)
			continue
		}
		if answers[free[0]] = append(answers[free[0]], result); len(free) > 1 {
			places[result.ToolCallID] = free[1:]
		}
	}
	at := 0
	for _, result := range strays {
		for at < len(calls)-1 && answers[at] != nil {
			at++
		}
		answers[at] = append(answers[at], result)
	}
	return answers
}
