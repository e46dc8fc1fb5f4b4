package cpu

import (
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Wide attention makes strips of the queries, and not of the keys. Each lane then serves one query throughout, so
// the softmax needs no sums across lanes, and heads need no padding. It takes the context a tile at a time.
const (
	wideTilePages  = 4
	wideTileTokens = wideTilePages * backend.PageSize
	// maxWideBlock is the most queries that share the making of a tile.
	maxWideBlock = 512
)

// wideKernels work on rows of stripRows words.
type wideKernels struct {
	// score sets its sums, and mix adds to them.
	score, mix func(*wideCall)
	weigh      func(*weighCall)
}

// A wideCall takes so many terms, each a row of BF16 pairs in both factors and strip. Row i of sums gets the rows of
// strip, each times word i of that row of factors. It rounds rows up to quarters of stripRows.
type wideCall struct {
	factors, strip *byte
	sums           *float32
	keep           *float32 // multiplies each row of sums first
	terms, rows    int
	ahead          lookahead // of one stream, with a turn for each term of each quarter
}

// A weighCall takes pairs of rows of scores into a running softmax. It raises the row of the largest scores, and makes a row of
// BF16 pairs 2^(exponent·(score − largest)) from each. It sets keep to what earlier weights shrink by, and brings their totals up to date.
type weighCall struct {
	scores, largest, keep, totals *float32
	weights                       *byte
	pairs                         int
	exponent                      float32
}

func (b *Backend) attendWide(a *attention, p *plan) {
	const blocksPerThread = 4
	width := b.kernels.stripRows
	limit := min(maxWideBlock/width, ceilDiv(a.queries.rows, width*blocksPerThread*len(b.pool.workers)))
	var blocks []queryBlock
	for i := range p.sequences {
		s := &p.sequences[i]
		for head := range a.Heads {
			for token := range s.end - s.first {
				for first, count := range evenRuns(ceilDiv(a.group, width), limit) {
					blocks = append(blocks, queryBlock{s, head, token*a.group + first*width, min(count*width, a.group-first*width)})
				}
			}
		}
	}
	b.parallel(len(blocks), func(w *worker, i int) { wideBlock{a, w, blocks[i], a.query(blocks[i], 0)}.run() })
}

// A wideBlock is queries of one token.
type wideBlock struct {
	*attention
	*worker
	block   queryBlock
	leading query
}

// A wideStrip is the queries in one strip's lanes, with their running softmax.
type wideStrip struct {
	queries               []byte
	largest, totals, sums []float32
}

// A wideTile is tokens of the context as the factors of wideCalls. Its keys have a strip for each
// stripRows tokens, and its values one for each stripRows columns.
type wideTile struct {
	keys, values                   []byte
	keyStripBytes, valueStripBytes int
	tokens                         int
	// next has the pages of the tile after it.
	next [wideTilePages][]byte
}

func (b wideBlock) run() {
	width, strips := b.stripRows, b.strips()
	tile := wideTile{keyStripBytes: 2 * b.KeyDim * width, valueStripBytes: 2 * wideTileTokens * width}
	keyBytes := wideTileTokens / width * tile.keyStripBytes
	memory := asBytes(b.halves.take((keyBytes + ceilDiv(b.ValueDim, width)*tile.valueStripBytes) / 4))
	tile.keys, tile.values = memory[:keyBytes], memory[keyBytes:]
	for first := 0; first < b.leading.token.Seen(); first += wideTileTokens {
		b.fillTile(&tile, first)
		for i := range strips {
			b.add(&strips[i], &tile, i, len(strips))
		}
	}
	for i := range b.block.count {
		s, lane := &strips[i/width], i%width
		dst, factor := b.dst.row(b.leading.row+i), 1/s.totals[lane]
		for col := range dst {
			dst[col] = s.sums[col*width+lane] * factor
		}
	}
}

func (b wideBlock) strips() []wideStrip {
	width, words := b.stripRows, b.KeyDim/2
	strips, sums := make([]wideStrip, ceilDiv(b.block.count, width)), roundUp(b.ValueDim, width/4)
	memory := b.outputs.take(len(strips) * width * (words + 2 + sums))
	clear(memory)
	take := func(rows int) (taken []float32) {
		taken, memory = memory[:rows*width], memory[rows*width:]
		return taken
	}
	rounded := stored{format: quant.BF16, cols: b.KeyDim, stride: 4 * roundUp(words, b.lanes)}
	rounded.data = asBytes(b.inputs.take(width * rounded.stride / 4))
	for i := range strips {
		rounded.rows = min(width, b.block.count-i*width)
		for row := range rounded.rows {
			b.narrow.bf16(rounded.data[row*rounded.stride:], b.queries.row(b.leading.row+i*width+row))
		}
		strips[i] = wideStrip{asBytes(take(words)), take(1), take(1), take(sums)}
		b.transposeCall.ahead = lookahead{address: address(rounded.data)}
		copy(strips[i].queries, b.transposed(&b.piece, rounded, 0, words))
		fill(strips[i].largest, -math.MaxFloat32)
	}
	return strips
}

// fillTile takes the context from a position on.
func (b wideBlock) fillTile(tile *wideTile, first int) {
	seen, width := b.leading.token.Seen(), b.stripRows
	tile.tokens = min(wideTileTokens, seen-first)
	for offset := 0; offset < tile.tokens; offset += backend.PageSize {
		page, count := b.pageFrom(first+offset), min(backend.PageSize, tile.tokens-offset)
		b.pair(tile.keys[offset/width*tile.keyStripBytes:], tile.keyStripBytes, b.readable(page.keys, b.keyScale), nil)
		// Slots past the context may hold NaN, so an odd last token is its own partner.
		for _, run := range [...][2]int{{0, count &^ 1}, {count &^ 1, count}} {
			if run[0] < run[1] {
				b.pair(tile.values[2*width*(offset+run[0]):], tile.valueStripBytes, b.readable(page.rows.slice(run[0], run[1]), b.rowScale), nil)
			}
		}
		next := min(first+offset+wideTileTokens, seen-1) / backend.PageSize
		tile.next[offset/backend.PageSize] = b.headData(b.block.sequence.pages[next], b.layer, b.block.head)
	}
}

// pageFrom returns the positions from a multiple of the page size on. Those of a branch are gathered in scratch memory.
func (b wideBlock) pageFrom(first int) headPage {
	t, pages := b.leading.token, b.block.sequence.pages
	if min(first+backend.PageSize, t.Seen()) <= t.Span {
		return b.head(pages[first/backend.PageSize], b.layer, b.block.head)
	}
	data := grown(&b.bytes, b.headBytes())
	gathered := headPage{b.keysIn(data[:b.keyBytes]), b.rowsIn(data[b.keyBytes:])}
	for i := range min(backend.PageSize, t.Seen()-first) {
		index := first + i
		if index >= t.Span {
			index = t.Branch[index-t.Span]
		}
		b.copyToken(gathered, i, b.head(pages[index/backend.PageSize], b.layer, b.block.head), index%backend.PageSize)
	}
	return gathered
}

// add takes a tile into one of so many strips, each of which prefetches a share of the next.
func (b wideBlock) add(s *wideStrip, tile *wideTile, share, shares int) {
	width, pairs, c := b.stripRows, ceilDiv(tile.tokens, 2), &b.wideCall
	scores, weights, keep := b.scores.take(wideTileTokens*width), asBytes(b.partial.take(pairs*width)), b.totals.take(width)
	c.strip, c.terms = &s.queries[0], b.KeyDim/2
	for first := 0; first < tile.tokens; first += width {
		if next := tile.next[first/backend.PageSize]; first%backend.PageSize == 0 {
			c.ahead = newLookahead(next[len(next)*share/shares:len(next)*(share+1)/shares], 1, 4*c.terms*backend.PageSize/width)
		}
		c.factors, c.sums, c.rows = &tile.keys[first/width*tile.keyStripBytes], &scores[first*width], min(width, tile.tokens-first)
		b.wide.score(c)
	}
	fill(scores[tile.tokens*width:2*pairs*width], float32(math.Inf(-1)))
	b.weighCall = weighCall{&scores[0], &s.largest[0], &keep[0], &s.totals[0], &weights[0], pairs, b.scale * math.Log2E}
	b.wide.weigh(&b.weighCall)
	c.strip, c.terms, c.keep, c.ahead = &weights[0], pairs, &keep[0], lookahead{address: address(weights)}
	for first := 0; first < b.ValueDim; first += width {
		c.factors, c.sums, c.rows = &tile.values[first/width*tile.valueStripBytes], &s.sums[first*width], min(width, b.ValueDim-first)
		b.wide.mix(c)
	}
}
