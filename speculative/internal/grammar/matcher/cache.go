package matcher

import (
	"fmt"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

type limits struct {
	// grownBytes is what one automaton may add to its grammar, and work what it may do, before it starts afresh.
	grownBytes, work int
	// grammars and bytes bound the cache. Automata grow, so it is trimmed whenever a mask is made.
	grammars int
	bytes    int64
}

var defaultLimits = limits{grownBytes: 32 << 20, work: expr.MaxWork, grammars: 256, bytes: 128 << 20}

// A cache keeps the automata of the grammars that were used last.
type cache struct {
	limits limits
	mutex  sync.Mutex
	// entries begin with the latest.
	entries []cacheEntry
}

type cacheEntry struct {
	key       expr.Key
	automaton *automaton
}

// use returns the automaton with that key. If there is none, it adds and returns fresh, which may be nil.
func (c *cache) use(key expr.Key, fresh *automaton) *automaton {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry := cacheEntry{key, fresh}
	if i := slices.IndexFunc(c.entries, func(e cacheEntry) bool { return e.key == key }); i >= 0 {
		entry = c.entries[i]
		c.entries = slices.Delete(c.entries, i, i+1)
	} else if fresh == nil {
		return nil
	}
	c.entries = slices.Insert(c.entries, 0, entry)
	var bytes int64
	for i, e := range c.entries {
		if bytes += e.automaton.size.Load(); i == c.limits.grammars || bytes > c.limits.bytes {
			c.entries = slices.Delete(c.entries, i, len(c.entries))
			break
		}
	}
	return entry.automaton
}

// compile returns the automaton of a grammar, from the cache if it can.
func (v *Vocabulary) compile(grammar *expr.Node) (*automaton, error) {
	if a := v.cache.use(grammar.Key(), nil); a != nil {
		return a, nil
	}
	node, err := expr.Finish(grammar)
	if err != nil {
		return nil, err
	} else if node == expr.None {
		return nil, expr.ErrEmpty
	}
	a := &automaton{vocabulary: v}
	a.start = expr.Bind(node, func(marker string) (int, bool) {
		id, found := v.tokenizer.MarkerID(marker)
		return id, found && uint(id) < uint(len(v.pieces))
	})
	if a.survey, err = expr.NewSurvey(a.start, v.spellable); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(a.survey.Needed, v.ends.has); i >= 0 {
		return nil, fmt.Errorf("the marker %s is an end token", v.pieces[a.survey.Needed[i]])
	}
	a.size.Store(int64(a.survey.Size))
	return v.cache.use(grammar.Key(), a), nil
}
