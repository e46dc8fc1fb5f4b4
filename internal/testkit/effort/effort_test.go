package effort

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAnExhaustiveRunTakesEveryCase(t *testing.T) {
	var names []string
	for i := range 300 {
		names = append(names, fmt.Sprintf("case (%d)", i))
	}
	for variable, want := range map[string]int{"": 100, "1": 300} {
		t.Setenv("EAGLET_TEST_EXHAUSTIVE", variable)
		pattern, included, matched := regexp.MustCompile(Pattern(t, names)), 0, 0
		for i, name := range names {
			if Includes(t, i) {
				included++
			}
			if pattern.MatchString(name) {
				matched++
			}
		}
		require.Equal(t, want, Count(100, 300))
		require.Equal(t, want, included)
		require.InDelta(t, want, matched, float64(len(names)-want)/10)
	}
}
