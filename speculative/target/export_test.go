package target

// ExpandFrom lowers the threshold of a model that expands prompts to what a fixture's prompts reach.
func (m *Model) ExpandFrom(tokens int) { m.expandFrom = min(m.expandFrom, tokens) }
