package cli

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIntegersInAnySpelling(t *testing.T) {
	var help strings.Builder
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(&help)
	count, seed := flags.Int("count", 0, "things"), flags.Uint64("seed", 7, "noise")
	for _, text := range []string{"10000", "1e4", "10000.0", "1.0E+04", "010000", "10_000", "10000\r"} {
		*count = 0
		require.NoError(t, parse(flags, []string{"-count", text}))
		require.Equal(t, 10000, *count, text)
		list, err := Ints("\ufeff[1, " + text + "]\r\n")
		require.NoError(t, err)
		require.Equal(t, []int{1, 10000}, list)
	}
	require.NoError(t, parse(flags, []string{"-seed=18446744073709551615.0"}))
	require.Equal(t, uint64(1<<64-1), *seed)

	for _, text := range []string{"1.5", "1e30", "4/2", "NaN", ""} {
		require.ErrorContains(t, parse(flags, []string{"-count", text}), "-count: not a whole number", text)
	}
	require.Contains(t, help.String(), "-count int\n    \tthings\n  -seed uint\n    \tnoise (default 7)\n")
}
