package gpu

import (
	"unsafe"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A fusible is the last launch in the queue, if that can still be asked to arrange its result.
type fusible struct {
	result view
	// It arranges whole rows in any form, or single values in a plain one. With inParts, several of its rows may make one.
	byRow, byValue, inParts bool
	// to lies among its arguments in the queue.
	to *kernels.Arrangement
	// freed is kept from the pool, since the launch may read it while it arranges.
	freed []span
}

// launchFusible takes arguments that end in their Arrangement.
func launchFusible[A any](b *Backend, kernel kernels.Kernel, s shape, args A, f fusible) {
	if launch(b, kernel, s, args); f.result.rows > 0 {
		q := &b.queue
		f.to = (*kernels.Arrangement)(unsafe.Pointer(&q.batch[len(q.batch)-int(unsafe.Sizeof(*f.to))]))
		q.lastRows = f
	}
}

// endFusible leaves the last launch as it is.
func (b *Backend) endFusible() {
	for _, s := range b.queue.lastRows.freed {
		b.pool.give(s)
	}
	b.queue.lastRows = fusible{}
}

// giveLater gives memory back once the last launch can no longer be asked to arrange.
func (b *Backend) giveLater(spans ...span) {
	if last := &b.queue.lastRows; last.to != nil {
		last.freed = append(last.freed, spans...)
	} else {
		b.give(spans...)
	}
}

// asItComes reports whether a form takes each value with no rounding or reordering.
func asItComes(f kernels.Form) bool { return f.Columns == 0 && f.Rounding.Group == 0 }

func (f fusible) takesRows(x view) bool { return f.byRow && f.result == x }

// takes reports whether the launch can arrange x, which has rows for so many heads. Single values leave no padding cleared.
func (f fusible) takes(x view, heads int, form kernels.Form) bool {
	dense := func(v view) bool { return v.rows == 1 || v.Stride == int64(v.cols) }
	r := f.result
	joined := f.inParts && r.Values == x.Values && dense(r) && dense(x) && r.rows*r.cols == x.rows*x.cols && x.cols%r.cols == 0
	return f.takesRows(x) || f.byValue && (r == x || joined) && heads == 1 && asItComes(form) && x.cols%kernels.StepCols == 0
}

// arrange lays out x for a multiplication, in the launch that makes x if it can.
func (b *Backend) arrange(x view, to kernels.Arrangement) {
	to.Heads, to.Chosen = max(to.Heads, 1), max(to.Chosen, 1)
	if last := b.queue.lastRows; to.Assignments == 0 && last.takes(x, int(to.Heads), to.Form) {
		if !last.takesRows(x) {
			to.Parts = int32(x.cols / last.result.cols)
		}
		*last.to = to
		b.endFusible()
		return
	}
	launch(b, kernels.Arrange, b.byRow(x.rows*int(to.Chosen), x.cols), kernels.RowArgs{X: x.View, Arrangement: to})
}
