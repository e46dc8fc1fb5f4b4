package cpu

import (
	"slices"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/internal/memory"
	"github.com/eaglet/eaglet/quant"
)

const (
	// repackAllowance is how long repacking may delay any one token, such as the first.
	repackAllowance = 500 * time.Millisecond
	// After the allowance, repacking gets 1/repackGain of the time spent multiplying weights that still wait for it.
	// That is about the time that it would have saved, which limits what a short run can lose.
	repackGain = 3
)

// A repacker moves mapped weights into strips as they are first multiplied. That
// changes no result, so it may follow the clock and the free memory.
type repacker struct {
	// total is the bytes of all strips, made or not, and pending is the bytes of those not made yet.
	total, pending int64
	// spent is the time that repacking has taken, and earned is its share of the time spent multiplying. The latter
	// is subtracted only at a Read, so that a long prompt does not delay its first token by more than the allowance.
	spent, earned time.Duration
	atOnce        bool
	available     func() (bytes int64, ok bool)
}

func newRepacker(atOnce bool) repacker { return repacker{atOnce: atOnce, available: memory.Available} }

func (r *repacker) settle() { r.spent, r.earned = max(r.spent-r.earned, 0), 0 }

// plannedStrips returns the layout that a weight would move into, or nil.
func (k *kernelSet) plannedStrips(w *weight) *strips {
	codeBytes := 4 * groupWords(w.format) * ceilDiv(w.cols, columnGroup) * k.stripRows
	switch p := w.packed; {
	case w.rows < k.stripRows:
	case p == nil:
		return &strips{stripBytes: codeBytes / pairVectors * compressedVectors}
	case p.Zeros == nil && p.Cols%columnGroup == 0:
		_, across := p.Blocks()
		scaleBytes := roundUp(across*k.stripRows*p.Scales.Format.FloatBytes(), 4*k.lanes)
		return &strips{stripBytes: scaleBytes + codeBytes, scaleBytes: scaleBytes, scaleFormat: p.Scales.Format}
	}
	return nil
}

// A repacking is what a weight needs in order to move.
type repacking struct {
	*strips
	count int
	evict func([]byte)
	// counted is its part of the repacker's total, and waiting says that it is part of pending too.
	counted int64
	waiting bool
}

func (b *Backend) planRepacking(w *weight, evict func([]byte)) {
	if s := b.kernels.plannedStrips(w); s != nil {
		count := ceilDiv(w.rows, b.kernels.stripRows)
		w.move = repacking{s, count, evict, int64(count * s.stripBytes), true}
		b.repacker.total += w.move.counted
		b.repacker.pending += w.move.counted
	}
}

// forget takes a weight out of the repacker's accounts.
func (r *repacker) forget(w *weight) {
	if r.total -= w.move.counted; w.move.waiting {
		r.pending -= w.move.counted
	}
	w.move = repacking{}
}

// repack moves the products' weights if there is time, and reports whether some must wait.
// The strips of all weights must fit in memory twice. If they do not, these weights stay where they are for good.
func (b *Backend) repack(products []product) (late bool) {
	var moving []*weight
	for _, p := range products {
		if p.move.strips != nil && !slices.Contains(moving, p.weight) {
			moving = append(moving, p.weight)
		}
	}
	r := &b.repacker
	if len(moving) == 0 || b.err != nil || r.spent >= repackAllowance && !r.atOnce {
		return len(moving) > 0
	}
	start := clock.Now()
	if free, ok := r.available(); ok && free >= r.total+r.pending {
		b.moveToStrips(moving)
	}
	for _, w := range moving {
		w.move.strips = nil
	}
	r.spent += clock.Since(start)
	return false
}

func (b *Backend) moveToStrips(moving []*weight) {
	b.parallel(len(moving), func(_ *worker, i int) {
		if w := moving[i]; w.packed == nil {
			w.move.highBytes, w.move.patches = commonHighBytes(w.stored), make([][]patch, w.move.count)
		}
	})
	for _, w := range moving {
		if b.err != nil || w.packed == nil && w.move.highBytes == nil {
			b.repacker.forget(w)
			continue
		}
		own, err := b.arena.take(int(w.move.counted))
		if err != nil {
			continue // the weight works where it is
		}
		w.move.data = own.bytes
		b.parallel(w.move.count, func(worker *worker, i int) { worker.fillStrip(w, i) })
		if b.err != nil {
			b.arena.give(own)
			return
		}
		w.strips, w.copies, w.move.waiting = w.move.strips, append(w.copies, own), false
		b.repacker.pending -= w.move.counted
		gather(w.strips.patches)
		if w.move.evict(w.data); w.packed != nil {
			w.move.evict(w.packed.Scales.Data)
		}
	}
}

// gather moves lists side by side, where the processor prefetches them.
func gather(lists [][]patch) {
	all := slices.Concat(lists...)
	for i, list := range lists {
		if list != nil {
			lists[i], all = all[:len(list)], all[len(list):]
		}
	}
}

func (w *worker) fillStrip(whole *weight, i int) {
	const pieceWords = 128
	s, from := whole.move.strips, i*w.stripRows
	strip, rows := s.strip(i), whole.slice(from, min(from+w.stripRows, whole.rows))
	words := ceilDiv(whole.cols, columnGroup) * groupWords(whole.format)
	w.transposeCall.ahead = lookahead{address: address(rows.data) + uintptr(w.stripRows*rows.stride), step: 4 * w.lanes * w.stripRows}
	patches := w.patches[:0]
	for first := 0; first < words; first += pieceWords {
		piece, offset := w.transposed(&w.piece, rows, first, min(pieceWords, words-first)), 4*first*w.stripRows
		if whole.format != quant.BF16 {
			copy(strip[s.scaleBytes+offset:], piece)
		} else if patches = w.compressPiece(strip, offset/pairVectors*compressedVectors, piece, s.highBytes, patches); len(patches)*rarePatches > w.stripRows*whole.cols {
			return
		}
	}
	if p := whole.packed; p != nil {
		_, across := p.Blocks()
		_, blocks := p.Strides()
		size := s.scaleFormat.FloatBytes()
		for row := range rows.rows {
			copyStrided(strip[row*size:], w.stripRows*size, p.Scales.Data[(from+row)/p.Scales.BlockRows*blocks*size:], size, across, size)
		}
		return
	}
	w.patches = append(patches, patch{block: -1})
	s.patches[i] = slices.Clone(w.patches)
}
