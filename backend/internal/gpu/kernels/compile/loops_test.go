package main

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A listing is a kernel's instructions, with the index of the one that each branch leads to.
type listing struct {
	instructions []string
	targets      map[int]int
}

var (
	instructionLine = regexp.MustCompile(`^\s*/\*[0-9a-f]+\*/\s*(.*?)\s*;`)
	labelLine       = regexp.MustCompile(`^(\.L\w+):`)
	branchTarget    = regexp.MustCompile("\\bBRA\\b.*`\\((\\.L\\w+)\\)")
)

// listingOf reads nvdisasm's output.
func listingOf(text, kernel string) listing {
	_, text, _ = strings.Cut(text, "\n.text."+kernel+":")
	text, _, _ = strings.Cut(text, "\n.text.")
	l, labels := listing{targets: make(map[int]int)}, make(map[string]int)
	for line := range strings.Lines(text) {
		if label := labelLine.FindStringSubmatch(line); label != nil {
			labels[label[1]] = len(l.instructions)
		} else if instruction := instructionLine.FindStringSubmatch(line); instruction != nil {
			l.instructions = append(l.instructions, instruction[1])
		}
	}
	for i, instruction := range l.instructions {
		if label := branchTarget.FindStringSubmatch(instruction); label != nil {
			l.targets[i] = labels[label[1]]
		}
	}
	return l
}

func countWith(instructions []string, text string) (count int) {
	for _, instruction := range instructions {
		if strings.Contains(instruction, text) {
			count++
		}
	}
	return count
}

// innermostLoops returns those with the text. It fails if one has code elsewhere, or a loop inside, which a count would miss.
func (l listing) innermostLoops(t *testing.T, text string) (loops [][]string) {
	var ranges [][2]int
	for last, first := range l.targets {
		if first <= last && countWith(l.instructions[first:last], text) > 0 {
			ranges = append(ranges, [2]int{first, last})
		}
	}
	for _, r := range ranges {
		inside := func(i int) bool { return r[0] <= i && i <= r[1] }
		if slices.ContainsFunc(ranges, func(other [2]int) bool { return other != r && inside(other[0]) && inside(other[1]) }) {
			continue
		}
		for from, to := range l.targets {
			require.False(t, inside(to) && to > r[0] && (from < r[0] || from >= to), "instruction %d branches into the loop %v", from, r)
		}
		loop := l.instructions[r[0] : r[1]+1]
		require.Zero(t, countWith(loop, "CALL"))
		loops = append(loops, loop)
	}
	return loops
}

// EAGLET_TEST_CUBIN may name another image than the embedded one.
func TestNVFP4LoopsAreShort(t *testing.T) {
	// A step is a tile's 512 bytes of codes, which are one load, with 64 of scales. Only NVFP4's scales need this mask.
	const mostForAStep, loadOfCodes, scaleMask = 90, "LDG.E.NA.128", " 0xff00ff0,"
	nvdisasm := os.Getenv("EAGLET_TEST_NVDISASM")
	if nvdisasm == "" {
		t.Skip("set EAGLET_TEST_NVDISASM to the path of nvdisasm")
	}
	image, err := readUnpacked(cmp.Or(os.Getenv("EAGLET_TEST_CUBIN"), "../../../../cuda/images/sm_100.cubin.gz"))
	require.NoError(t, err)
	cubin := filepath.Join(t.TempDir(), "kernels.cubin")
	require.NoError(t, os.WriteFile(cubin, image, 0o644))
	text, err := exec.CommandContext(t.Context(), nvdisasm, "--print-code", cubin).Output()
	require.NoError(t, err)

	for _, kernel := range []kernels.Kernel{kernels.Streamed(kernels.NVFP4), kernels.Mix} {
		name := kernels.All[kernel].Name()
		loops := listingOf(string(text), name).innermostLoops(t, scaleMask)
		require.NotEmpty(t, loops, name)
		for _, loop := range loops {
			steps := countWith(loop, loadOfCodes)
			t.Logf("%s: %d instructions for %d steps", name, len(loop), steps)
			require.Equal(t, steps*kernels.StepCols/16, countWith(loop, "HMMA.16816"), name)
			require.LessOrEqual(t, len(loop), steps*mostForAStep, name)
		}
	}
}
