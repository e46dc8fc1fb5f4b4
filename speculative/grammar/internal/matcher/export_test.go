package matcher

func (v *Vocabulary) SetLimits(grownBytes, grammars int, bytes int64) {
	v.cache.limits = limits{grownBytes, grammars, bytes}
}

func (v *Vocabulary) Cached() (grammars int, bytes int64) {
	for _, e := range v.cache.entries {
		bytes += e.automaton.size.Load()
	}
	return len(v.cache.entries), bytes
}

func (m *Mask) Shares(other *Mask) bool { return m.automaton == other.automaton }
