package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
)

var (
	fixedDepths []int
	overFixed   = column{"over_best_fixed_depth", "over best depth", 3, true}
)

func setFixedDepths(text string) error {
	depths, err := cli.Ints(text)
	if err == nil && slices.Min(depths) < 1 {
		return errors.New("a depth must be above 0")
	}
	fixedDepths = slices.Compact(slices.Sorted(slices.Values(depths)))
	return err
}

// fixedDepth names a contender.
func fixedDepth(depth int) string { return fmt.Sprint("depth ", depth) }

// compareDepths compares the speculative engine with the one fixed depth that is fastest over all the data sets.
func (t *table) compareDepths(speed column) {
	var names []string
	for _, depth := range fixedDepths {
		names = append(names, fixedDepth(depth))
	}
	t.addBest(drafted, names, overFixed, speed)
}
