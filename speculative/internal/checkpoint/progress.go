package checkpoint

import "github.com/eaglet/eaglet/quant"

// A progress counts the checkpoint's bytes as they are loaded. It reports only while the backend copies, but weights
// that are used in place count as loaded too.
type progress struct {
	report func(done, total int64)
	total  int64
	// passed counts the matrices that are loaded, and copied the part of the current one.
	passed, copied int64
	started        bool
}

func sizeOf(m quant.Matrix) int64 {
	return withoutGaps(int64(len(m.Data))+int64(len(m.Scales.Data))+int64(len(m.Zeros))+int64(len(m.Groups)), m.Cols, m.Pitch)
}

// withoutGaps returns the share of some bytes that belongs to a run of columns.
func withoutGaps(bytes int64, cols, pitch int) int64 {
	if pitch == 0 {
		return bytes
	}
	return bytes * int64(cols) / int64(pitch)
}

func (p *progress) copy(bytes int64) {
	if p.copied += bytes; p.report != nil {
		p.started = true
		// A matrix may be loaded twice, so the count stays below the total until loading ends.
		p.report(min(p.passed+p.copied, p.total-1), p.total)
	}
}

func (p *progress) pass(m quant.Matrix) { p.passed, p.copied = p.passed+max(sizeOf(m), p.copied), 0 }

func (p *progress) finish() {
	if p.started {
		p.report(p.total, p.total)
	}
}
