package gpu

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

const shortestSplit = 256

// cuts fix the order of attention's sums. A piece is the least that a block can take: a long context has
// one or two for each multiprocessor, as more would cost more in partial results than they save in tiles.
// A split is the most that gives one partial result, which keeps those few when there is work enough.
var cuts = [kernels.CutCount]kernels.Cut{
	{From: 0, Piece: 64, Split: shortestSplit},
	{From: 8 << 10, Piece: 128, Split: 512},
	{From: 16 << 10, Piece: 256, Split: 512},
	{From: 32 << 10, Piece: 512, Split: 2048},
	{From: 256 << 10, Piece: 2048, Split: 8192},
}

// cutAt is the kernels' function of that name.
func cutAt(position, window int) kernels.Cut {
	i := len(cuts) - 1
	for min(position, window-1) < int(cuts[i].From) {
		i--
	}
	return cuts[i]
}

// mostCuts bounds the pieces and splits that so many positions in a row reach into.
func mostCuts(positions int) (pieces, splits int) {
	for _, cut := range slices.Backward(cuts[:]) {
		within := max(positions-int(cut.From), 0)
		pieces, splits, positions = pieces+ceilDiv(within, int(cut.Piece)), splits+ceilDiv(within, int(cut.Split)), positions-within
	}
	return pieces + 1, splits + 1
}

// shortContext is the longest that a block does sooner alone than it can be shared out and folded.
const shortContext = 128

// contextClass rounds a number of positions up. Launches depend on no more than that, so they seldom change as a context grows.
func contextClass(positions int) int {
	if positions <= shortContext {
		return shortContext
	}
	class := 16 << 10
	for class < positions {
		class *= 8
	}
	return class
}

// A blocking has a group of queries for each token and head of the cache, up to so many queries
// in a block, and a window of so many positions. A token sees up to lead later ones of its chain.
type blocking struct {
	group, most, window, lead int
	// For each head, the card runs so many blocks at once, and may hold so many partial results.
	resident, mostPartials int
}

// An attentionGrid is what the launches know of a schedule. It follows from the shape of the new tokens and the class of the longest context.
type attentionGrid struct {
	// blocks is the number for each head. There are so many queryBlocks, each with up to blockQueries.
	blocks, queryBlocks, blockQueries int
	// partials is the room for each head's partial results, of which a query has up to queryPartials. With none, nothing is folded.
	partials, queryPartials int
}

// A schedule shares out a plan's attention among the blocks of a grid.
type schedule struct {
	attentionGrid
	tasks    sharedParam[kernels.AttendTask]
	foldings sharedParam[kernels.Folding]
}

func newSchedule(p *plan, by blocking) *schedule {
	tokens := p.tokens.values
	blocks := queryBlocks(tokens, by)
	s, whole := new(schedule), make([]kernels.AttendTask, len(blocks))
	for i, block := range blocks {
		first, last := tokens[int(block.First)/by.group], tokens[int(block.First+block.Count-1)/by.group]
		start, end := max(first.Seen-int32(by.window), 0), last.Seen+min(last.Later, int32(by.lead))
		whole[i] = kernels.AttendTask{Queries: block, Start: start &^ (kernels.TileKeys - 1), End: end, Slot: -1}
		s.blockQueries = max(s.blockQueries, int(block.Count))
	}
	s.blocks, s.queryBlocks, s.tasks.values = len(whole), len(whole), whole

	// Few queries cannot fill the card, so their contexts are shared out. The bits are the same.
	class := contextClass(p.longest)
	reach := min(class, min(by.window, class)+by.lead+ceilDiv(s.blockQueries, by.group))
	if reach <= shortContext || by.mostPartials == 0 || by.resident < 2 || len(whole) >= 2*by.resident {
		return s
	}
	// Only splits that are too long for one block give several partial results, and there are fewer of those than blocks.
	const mostPieces, mostFolded = 4, 1024
	pieces, splits := mostCuts(reach)
	queries := len(tokens) * by.group
	s.blocks, s.queryPartials = min(by.resident, len(whole)*pieces), min(pieces, splits+2*by.resident, mostFolded)
	s.partials = min(queries*s.queryPartials, queries*splits+(mostPieces-1)*s.blocks*s.blockQueries, by.mostPartials)
	s.tasks.values, s.foldings.values = make([]kernels.AttendTask, s.blocks+len(whole)), make([]kernels.Folding, len(whole))

	tiles := 0
	for _, t := range whole {
		tiles += tilesOf(t)
	}
	for chain := ceilDiv(tiles, s.blocks); ; {
		d := dealer{schedule: s, window: by.window, chain: chain}
		if d.deal(whole) {
			return s
		}
		chain = max(d.nextChain, chain+chain/16+1)
	}
}

func tilesOf(t kernels.AttendTask) int { return ceilDiv(int(t.End-t.Start), kernels.TileKeys) }

// A dealer fills a schedule's blocks one after the other, each with a chain of up to so many tiles.
type dealer struct {
	*schedule
	window, chain int
	// nextChain, unless it is 0, is the shortest that would let some block take more.
	nextChain int

	// The block that is being filled has so many tiles, and ends with the last task. Tasks that do not begin a block follow those that do.
	block, tiles, last, following int
}

// deal reports whether the blocks and the room for partial results were enough.
func (d *dealer) deal(whole []kernels.AttendTask) bool {
	clear(d.tasks.values)
	slot := int32(0)
	for i, all := range whole {
		folding := &d.foldings.values[i]
		if *folding = (kernels.Folding{Queries: all.Queries, Slot: slot}); tilesOf(all) <= d.chain {
			if !d.add(all) {
				return false
			}
			continue
		}
		part := kernels.AttendTask{Queries: all.Queries, End: all.Start, Whole: int32(d.chain * kernels.TileKeys)}
		for ; part.End < all.End; folding.Count, slot = folding.Count+1, slot+all.Queries.Count {
			cut := cutAt(int(part.End), d.window)
			length := cut.Split
			if length > part.Whole {
				length = cut.Piece
			}
			if part.Start, part.End, part.Slot = part.End, min(part.End|(length-1), all.End-1)+1, slot; !d.add(part) {
				return false
			}
		}
		if int(folding.Count) > d.queryPartials || int(slot) > d.partials {
			d.nextChain = 0
			return false
		}
	}
	return true
}

// add reports whether a block had room for the task. One that continues the block's last becomes part of it.
func (d *dealer) add(t kernels.AttendTask) bool {
	tasks, tiles := d.tasks.values, tilesOf(t)
	if more := d.tiles + tiles; more > d.chain {
		d.nextChain = min(cmp.Or(d.nextChain, more), more)
		if d.block, d.tiles = d.block+1, 0; d.block == d.blocks || tiles > d.chain {
			return false
		}
	}
	switch last := &tasks[d.last]; {
	case d.tiles == 0:
		d.last, tasks[d.block] = d.block, t
	case last.Queries == t.Queries:
		last.End = t.End
	default:
		d.last, d.following = d.blocks+d.following, d.following+1
		last.Next, tasks[d.last] = int32(d.last), t
	}
	d.tiles += tiles
	return true
}

// queryBlocks lets the tokens of a chain share blocks. One on a branch sees other rows, and has its own.
func queryBlocks(tokens []kernels.Token, by blocking) (blocks []kernels.QueryBlock) {
	for first, end := 0, 1; first < len(tokens); end++ {
		if end < len(tokens) && tokens[end].Pages == tokens[first].Pages && tokens[end].Span == tokens[end].Seen {
			continue
		}
		for query := first * by.group; query < end*by.group; query += by.most {
			blocks = append(blocks, kernels.QueryBlock{First: int32(query), Count: int32(min(by.most, end*by.group-query))})
		}
		first = end
	}
	return blocks
}
