package parallel

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	errs "github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
)

// A load tells the ranks of a stage to load a weight.
type load struct {
	Name string
	// Matrix lacks those of its [fieldsOf] that have a place in the files.
	Matrix      quant.Matrix
	Places      [5]place
	Cut         cut
	Quantize    quant.Format
	Activations quant.Activations
	Arithmetic  backend.Arithmetic
	Copy, Evict bool
}

func fieldsOf(m *quant.Matrix) [5]*[]byte {
	return [...]*[]byte{&m.Data, &m.Scales.Data, &m.Scales.Global, &m.Zeros, &m.Groups}
}

// A part is a rank's slice of a weight.
type part struct {
	backend.Weight
	cut
}

func (w *worker) load(id int, l *load) {
	if l.Cut.Parts[w.index].length() == 0 || w.err != nil {
		return
	}
	weight, err := w.loadPart(id, l)
	if err != nil && l.Name != "" {
		err = errs.In(err, "tensor %s", l.Name)
	}
	w.keep(id)(&part{weight, l.Cut}, err)
}

func (w *worker) loadPart(id int, l *load) (backend.Weight, error) {
	whole, err := w.checkpointTable.restore(l.Matrix, l.Places)
	if err != nil {
		return nil, err
	}
	opts := backend.LoadOptions{Quantize: l.Quantize, Activations: l.Activations, Arithmetic: l.Arithmetic, Copy: l.Copy}
	m, made, err := slice(whole, l.Cut.Parts[w.index], l.Cut.ByColumns, packingOf(whole, l.Quantize))
	if err != nil {
		return nil, err
	}
	opts.Copy = opts.Copy || made
	if files := l.Places[0].Files; l.Evict && files != none && !opts.Copy {
		opts.Evict = func(data []byte) { w.checkpointTable.evictFrom(files, data) }
	}
	copied := false
	opts.Consumed = func([]byte) {
		copied = true
		w.steps.Add(1)
	}
	weight, err := w.backend.Load(m, opts)
	_, bounded := w.backend.(backend.Bounded)
	if w.loaded, w.inPlace = true, w.inPlace || !copied || !bounded; copied {
		w.checkpointTable.evict(l.Places)
		w.reply.Copied = append(w.reply.Copied, id)
	}
	return weight, err
}

// checkFiles follows a program. A file that was cut short may have read as zeros, without a fault.
func (w *worker) checkFiles() {
	if w.loaded || w.inPlace {
		for _, f := range w.opened {
			w.err = cmp.Or(f.Check(), w.err)
		}
	}
	w.loaded = false
}

// slice returns some rows or columns of a matrix, and whether they are a copy instead of a view. If packing needs a
// scale that depends on values outside the slice, it packs them itself, so that the codes are those of the whole
// matrix.
func slice(whole quant.Matrix, own span, byColumns bool, packing quant.Format) (m quant.Matrix, made bool, err error) {
	rows, cols := own, span{0, whole.Cols}
	if byColumns {
		rows, cols = span{0, whole.Rows}, own
	}
	if rows.length() == whole.Rows && cols.length() == whole.Cols {
		return whole, false, nil
	}
	if made = whole.Layout != quant.RowMajor; packing == quant.FP8 && byColumns {
		if whole, err = quant.Quantize(whole, quant.QuantizeOptions{Format: packing}); err != nil {
			return m, false, err
		}
		made = true
	}
	if m, err = whole.Part(rows.From, rows.To, cols.From, cols.To); err != nil || packing != quant.NVFP4 {
		return m, made, err
	}
	m, err = quant.Quantize(m, quant.QuantizeOptions{Format: packing, Largest: whole.Largest()})
	return m, true, err
}
