package cpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// A cache claims memory for a page when it is first stored to. For each layer
// and head, a page holds keys with a column for each token, so that scores need
// no summing of lanes, and then values with a row for each token. A latent cache
// has only the rows, which serve as both.
type cache struct {
	ownership
	backend.CacheLayout
	pages                        []block
	keyBytes, rowBytes, rowWidth int
}

// NewCache implements [backend.Backend].
func (b *Backend) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	if err := layout.Check(); err != nil {
		return nil, err
	}
	size := layout.Format.FloatBytes()
	c := &cache{ownership: ownership{b}, CacheLayout: layout, rowWidth: layout.KeyDim}
	if !layout.Latent {
		c.keyBytes, c.rowWidth = layout.KeyDim*backend.PageSize*size, layout.ValueDim
	}
	c.rowBytes = roundUp(c.rowWidth, columnGroup) * size
	return c, nil
}

func (c *cache) Release() { c.releaseWith(c.pages) }

func (c *cache) headBytes() int { return c.keyBytes + backend.PageSize*c.rowBytes }

// A headPage is one head's part of a page, in one layer.
type headPage struct{ keys, rows stored }

func (c *cache) head(page, layer, head int) headPage {
	data := c.headData(page, layer, head)
	return headPage{c.keysIn(data[:c.keyBytes]), c.rowsIn(data[c.keyBytes:])}
}

func (c *cache) headData(page, layer, head int) []byte {
	return c.pages[page].bytes[(layer*c.Heads+head)*c.headBytes():][:c.headBytes()]
}

func (c *cache) keysIn(data []byte) stored {
	return stored{c.Format, data, c.KeyDim, backend.PageSize, backend.PageSize * c.Format.FloatBytes(), 0}
}

func (c *cache) rowsIn(data []byte) stored {
	return stored{c.Format, data, backend.PageSize, c.rowWidth, c.rowBytes, 0}
}

// claim gives a page its memory, or records a fault.
func (b *Backend) claim(c *cache, page int) {
	if b.require(page >= 0 && page < c.Pages, "a page is outside the cache") {
		b.claimBlock(&c.pages, page, c.Layers*c.Heads*c.headBytes())
	}
}

// cacheLayer records a fault unless the layer exists, and claims the plan's pages.
func (b *Backend) cacheLayer(at backend.CacheLayer) (*cache, *plan) {
	c, p := held[cache](b, at.Cache), held[plan](b, at.Plan)
	if b.require(at.Layer >= 0 && at.Layer < c.Layers, "a layer is outside the cache") && p.claimed != c {
		for _, s := range p.sequences {
			for _, page := range s.pages {
				b.claim(c, page)
			}
		}
		if b.err == nil {
			p.claimed = c
		}
	}
	return c, p
}

// Store implements [backend.Backend].
func (b *Backend) Store(at backend.CacheLayer, keys, values backend.Tensor) {
	c, p := b.cacheLayer(at)
	k := b.matrix(keys)
	rows := k
	if !c.Latent {
		rows = b.matrix(values)
	}
	if !b.require(k.rows == len(p.tokens)*c.Heads && k.cols == c.KeyDim && rows.rows == k.rows && rows.cols == c.rowWidth,
		"in Store, the shapes do not fit the cache or the plan") {
		return
	}
	size := c.Format.FloatBytes()
	keyScale, rowScale := c.scales(at)
	// Scattering a key misses the processor's cache at every value, so it counts for more.
	b.eachRow(c.Heads, 4*len(p.tokens)*c.KeyDim, func(w *worker, head int) {
		key := grown(&w.bytes, c.KeyDim*size)
		for i, t := range p.tokens {
			page, offset := c.head(t.slot/backend.PageSize, at.Layer, head), t.slot%backend.PageSize
			w.narrowTo(c.Format, page.rows.data[offset*c.rowBytes:], rows.row(i*c.Heads+head), rowScale)
			if !c.Latent {
				w.narrowTo(c.Format, key, k.row(i*c.Heads+head), keyScale)
				copyStrided(page.keys.data[offset*size:], page.keys.stride, key, size, c.KeyDim, size)
			}
		}
	})
}

// Recall implements [backend.Backend].
func (b *Backend) Recall(dst backend.Tensor, at backend.CacheLayer) {
	c, p := b.cacheLayer(at)
	d := b.matrix(dst)
	if !b.require(c.Latent && d.rows == len(p.tokens)*c.Heads && d.cols == c.KeyDim, "in Recall, the cache is not latent, or the shape does not fit it or the plan") {
		return
	}
	scale, _ := c.scales(at)
	b.eachRow(d.rows, d.cols, func(w *worker, i int) {
		slot := p.tokens[i/c.Heads].slot
		row := c.head(slot/backend.PageSize, at.Layer, i%c.Heads).rows.data[slot%backend.PageSize*c.rowBytes:]
		if c.Format == quant.FP8 {
			w.widenFP8(d.row(i), row, scale)
		} else {
			w.widen.of(c.Format)(d.row(i), row)
		}
	})
}

// scales returns what an FP8 cache divides its keys and its rows by.
func (c *cache) scales(at backend.CacheLayer) (keys, rows float32) {
	if c.Latent {
		at.ValueScale = at.KeyScale
	}
	return cmp.Or(at.KeyScale, 1), cmp.Or(at.ValueScale, 1)
}

func (w *worker) narrowTo(format quant.Format, dst []byte, src []float32, scale float32) {
	if format != quant.FP8 {
		w.narrow.of(format)(dst, src)
		return
	}
	scaled := w.inputs.take(len(src))
	for i, value := range src {
		scaled[i] = value / scale
	}
	encode(dst, scaled, format)
}

// readable returns part of a page in a format that the multiplying kernels take.
func (w *worker) readable(part stored, scale float32) stored {
	if part.format != quant.FP8 {
		return part
	}
	wide := w.expanded.matrix(part.rows, part.stride)
	w.widenFP8(wide.values, part.data, scale)
	return wide.stored(part.cols)
}

// copyStrided copies count values of 1, 2 or 4 bytes.
func copyStrided(dst []byte, dstStride int, src []byte, srcStride, count, size int) {
	switch size {
	case 1:
		for i := range count {
			dst[i*dstStride] = src[i*srcStride]
		}
	case 2:
		for i := range count {
			*(*[2]byte)(dst[i*dstStride:]) = [2]byte(src[i*srcStride:])
		}
	default:
		for i := range count {
			*(*[4]byte)(dst[i*dstStride:]) = [4]byte(src[i*srcStride:])
		}
	}
}

// MoveSlots implements [backend.Backend].
func (b *Backend) MoveSlots(resource backend.Cache, moves []backend.Move) {
	c := held[cache](b, resource)
	for _, move := range moves {
		b.require(min(move.From, move.To) >= 0, "in MoveSlots, a slot is negative")
		b.claim(c, move.From/backend.PageSize)
		b.claim(c, move.To/backend.PageSize)
	}
	b.eachRow(c.Layers*c.Heads, 4*len(moves)*c.KeyDim, func(_ *worker, i int) {
		for _, move := range moves {
			src, from := c.head(move.From/backend.PageSize, i/c.Heads, i%c.Heads), move.From%backend.PageSize
			dst, to := c.head(move.To/backend.PageSize, i/c.Heads, i%c.Heads), move.To%backend.PageSize
			c.copyToken(dst, to, src, from)
		}
	})
}

func (c *cache) copyToken(dst headPage, to int, src headPage, from int) {
	copy(dst.rows.data[to*c.rowBytes:][:c.rowBytes], src.rows.data[from*c.rowBytes:])
	if size := c.Format.FloatBytes(); !c.Latent {
		copyStrided(dst.keys.data[to*size:], dst.keys.stride, src.keys.data[from*size:], src.keys.stride, c.KeyDim, size)
	}
}
