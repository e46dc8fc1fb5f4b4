package rope_test

import (
	"fmt"
	"log"

	"github.com/eaglet/eaglet/rope"
)

// Pair i of 2 turns by 100^(−i/2) for each position, and linear scaling divides that by 4.
func Example() {
	config, err := rope.Parse([]byte(`{"rope_theta": 100, "rope_scaling": {"rope_type": "linear", "factor": 4}}`))
	if err != nil {
		log.Fatal(err)
	}
	table, err := config.Table(4, rope.Halves)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(table.Frequencies, table.Scale)
	// Output: [0.25 0.025] 1
}
