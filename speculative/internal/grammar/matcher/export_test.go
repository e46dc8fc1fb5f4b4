package matcher

func (v *Vocabulary) SetLimits(grownBytes, grammars int, bytes int64) {
	v.cache.limits = limits{grownBytes, defaultLimits.work, grammars, bytes}
}

func (v *Vocabulary) SetWork(work int) { v.cache.limits.work = work }

// Forget empties the cache.
func (v *Vocabulary) Forget() { v.cache.entries = nil }

func (v *Vocabulary) Cached() (grammars int, bytes int64) {
	for _, e := range v.cache.entries {
		bytes += e.automaton.size.Load()
	}
	return len(v.cache.entries), bytes
}

func (m *Mask) Shares(other *Mask) bool { return m.automaton == other.automaton }
