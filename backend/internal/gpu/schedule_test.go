package gpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// chainAt returns a sequence that adds a chain of tokens.
func chainAt(position, tokens int) backend.Sequence {
	s := backend.Sequence{Pages: make([]int, (position+tokens-1)/backend.PageSize+1), Committed: position, New: tokens}
	for i := range tokens {
		s.Parents = append(s.Parents, i-1)
	}
	return s
}

// kimiBlocking is that of a rank with so many heads, on an H200.
func kimiBlocking(heads int) blocking {
	return blocking{group: heads, most: 2 * kernels.TileRows, window: noWindow, resident: 132, mostPartials: mostPartialBytes / 2080}
}

func scheduleOf(by blocking, batch ...backend.Sequence) *schedule {
	return newSchedule(new(Backend).Plan(batch).(*plan), by)
}

// walk calls visit with the tasks of each block in turn.
func (s *schedule) walk(visit func(block int, t kernels.AttendTask)) {
	for block, t := range s.tasks.values[:s.blocks] {
		for ; t.Queries.Count > 0; t = s.tasks.values[t.Next] {
			if visit(block, t); t.Next == 0 {
				break
			}
		}
	}
}

func TestLongestChainOfTiles(t *testing.T) {
	type outcome struct{ chain, busyBlocks, partials int }
	for _, c := range []struct {
		requests, heads, context int
		want                     outcome
	}{
		{1, 8, 100, outcome{4, 1, 0}},
		{1, 8, 4 << 10, outcome{2, 65, 65}},
		{1, 8, 16 << 10, outcome{4, 129, 193}},
		{1, 8, 64 << 10, outcome{16, 129, 145}},
		{1, 8, 256 << 10, outcome{65, 128, 193}},
		{1, 16, 4 << 10, outcome{2, 130, 65}},
		{1, 16, 64 << 10, outcome{32, 129, 145}},
		{8, 8, 4 << 10, outcome{9, 128, 17}},
		{64, 8, 4 << 10, outcome{65, 128, 17}},
		{64, 8, 64 << 10, outcome{1057, 125, 97}},
	} {
		s := scheduleOf(kimiBlocking(c.heads), slices.Repeat([]backend.Sequence{chainAt(c.context, 4)}, c.requests)...)
		var got outcome
		tiles := make([]int, s.blocks)
		s.walk(func(block int, t kernels.AttendTask) { tiles[block], got.busyBlocks = tiles[block]+tilesOf(t), block+1 })
		if got.chain = slices.Max(tiles); s.partials > 0 {
			got.partials = int(s.foldings.values[0].Count)
		}
		assert.Equal(t, c.want, got, "%+v", c)
	}
}

func TestTheCostOfAWindowDoesNotGrow(t *testing.T) {
	for _, window := range []int{1, 128, 1024, 10_000} {
		by := kimiBlocking(8)
		by.window = window
		near, far := scheduleOf(by, chainAt(16<<10, 4)), scheduleOf(by, chainAt(1<<20, 4))
		require.Equal(t, near.attentionGrid, far.attentionGrid, window)
		tiles := 0
		far.walk(func(_ int, t kernels.AttendTask) { tiles += tilesOf(t) })
		require.LessOrEqual(t, tiles, window/kernels.TileKeys+2, window)
	}
}

// The kernel is given only a task's first slot, so this counts partial results as it does.
func TestTasksCoverEachContextOnceAndKeepToTheirRoom(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 150 {
		by := blocking{
			group: 1 + random.IntN(20), most: 32, window: []int{noWindow, 1 + random.IntN(40_000)}[random.IntN(2)],
			resident: random.IntN(150), mostPartials: random.IntN(1 << random.IntN(18)),
		}
		var batch backend.Batch
		for range 1 + random.IntN(4) {
			batch = append(batch, chainAt(random.IntN(1<<random.IntN(20)), 1+random.IntN(6)))
		}
		p := new(Backend).Plan(batch).(*plan)
		s, tasks := newSchedule(p, by), map[kernels.QueryBlock][]kernels.AttendTask{}
		s.walk(func(_ int, t kernels.AttendTask) { tasks[t.Queries] = append(tasks[t.Queries], t) })
		slot := int32(0)
		for i, block := range queryBlocks(p.tokens.values, by) {
			position := max(p.tokens.values[int(block.First)/by.group].Seen-int32(by.window), 0) / kernels.TileKeys * kernels.TileKeys
			folding := kernels.Folding{Queries: block, Slot: slot}
			for _, task := range tasks[block] {
				require.Equal(t, position, task.Start)
				if task.Slot < 0 {
					require.Len(t, tasks[block], 1)
					break
				}
				require.Equal(t, slot, task.Slot)
				for ; position < task.End; folding.Count, slot = folding.Count+1, slot+block.Count {
					cut := cutAt(int(position), by.window)
					if cut.Split > task.Whole {
						cut.Split = cut.Piece
					}
					position = (position/cut.Split + 1) * cut.Split
				}
			}
			seen := p.tokens.values[int(block.First+block.Count-1)/by.group].Seen
			require.Equal(t, seen, tasks[block][len(tasks[block])-1].End)
			if s.partials > 0 {
				require.Equal(t, folding, s.foldings.values[i])
			}
			require.LessOrEqual(t, int(folding.Count), s.queryPartials)
		}
		require.LessOrEqual(t, int(slot), s.partials)
		require.LessOrEqual(t, s.partials, by.mostPartials)
	}
}
