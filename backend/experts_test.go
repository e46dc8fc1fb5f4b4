package backend_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

func TestRoutingCheck(t *testing.T) {
	const badChosen, badGroups, badScale = "num_experts_per_tok", "n_group", "routed_scaling_factor"
	for name, test := range map[string]struct {
		experts, chosen, groups, chosenGroups int
		scale                                 float64
		complaint                             string
	}{
		"Kimi K2":                    {384, 8, 1, 1, 2.827, ""},
		"DeepSeek V3":                {256, 8, 8, 4, 2.5, ""},
		"all experts":                {3, 3, 0, 0, 1, ""},
		"all of the chosen groups":   {8, 4, 4, 2, 1, ""},
		"the most exact ids":         {1 << 24, 1, 0, 0, 1, ""},
		"inexact ids":                {1<<24 + 1, 1, 0, 0, 1, badChosen},
		"no experts":                 {0, 1, 0, 0, 1, badChosen},
		"none chosen":                {8, 0, 0, 0, 1, badChosen},
		"more chosen than exist":     {3, 4, 0, 0, 1, badChosen},
		"more chosen than in groups": {8, 5, 4, 2, 1, badChosen},
		"unequal groups":             {9, 1, 4, 2, 1, badGroups},
		"groups of one":              {4, 1, 4, 2, 1, badGroups},
		"no chosen groups":           {8, 1, 4, 0, 1, badGroups},
		"too many chosen groups":     {8, 1, 4, 5, 1, badGroups},
		"no scale":                   {8, 1, 0, 0, 0, badScale},
		"a negative scale":           {8, 1, 0, 0, -1, badScale},
		"an infinite scale":          {8, 1, 0, 0, math.Inf(1), badScale},
		"a scale of NaN":             {8, 1, 0, 0, math.NaN(), badScale},
	} {
		r := backend.Routing{Chosen: test.chosen, Groups: test.groups, ChosenGroups: test.chosenGroups, Scale: float32(test.scale)}
		if err := r.Check(test.experts); test.complaint == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, test.complaint, name)
		}
	}
}
