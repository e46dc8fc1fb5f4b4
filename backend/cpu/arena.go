package cpu

import (
	"errors"
	"fmt"
	"slices"
)

// An arena hands out zeroed memory that the garbage collector does not count.
// On the Go heap, gigabytes of weights and cache would let as much garbage pile
// up between collections. Small blocks share regions, to get huge pages.
type arena struct {
	regions []*region // the last is being filled
	err     error
}

type region struct {
	memory       []byte
	used, blocks int
}

type block struct {
	bytes  []byte
	region *region
}

func (a *arena) take(size int) (block, error) {
	const regionBytes, cacheLine = 32 << 20, 64
	last := len(a.regions) - 1
	if last < 0 || len(a.regions[last].memory)-a.regions[last].used < size {
		memory, err := mapMemory(roundUp(size, regionBytes))
		if err != nil {
			return block{}, fmt.Errorf("cannot get %d bytes of memory (%w)", size, err)
		}
		a.regions, last = append(a.regions, &region{memory: memory}), last+1
	}
	r := a.regions[last]
	b := block{r.memory[r.used:][:size:size], r}
	r.used, r.blocks = roundUp(r.used+size, cacheLine), r.blocks+1
	return b, nil
}

// give returns a region to the system with its last block. It ignores a zero block.
func (a *arena) give(b block) {
	i := slices.Index(a.regions, b.region)
	if i < 0 {
		return
	}
	if b.region.blocks--; b.region.blocks == 0 {
		a.regions = slices.Delete(a.regions, i, i+1)
		a.err = errors.Join(a.err, unmapMemory(b.region.memory))
	}
}

// close frees everything, and returns any failure to free since the start.
func (a *arena) close() error {
	for _, r := range a.regions {
		a.err = errors.Join(a.err, unmapMemory(r.memory))
	}
	a.regions = nil
	return a.err
}
