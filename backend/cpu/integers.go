package cpu

import (
	"encoding/binary"
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// quads counts the runs of four codes in a group of columns.
const quads = columnGroup / 4

// toIntegers rounds a float source to strips of Int8 or Int4, with an F16 scale for each group.
func (l *loading) toIntegers(format quant.Format) {
	k, source := l.backend.kernels, l.stored
	groups := ceilDiv(source.cols, columnGroup)
	s := &strips{scaleFormat: quant.F16, scaleBytes: 2 * groups * k.stripRows}
	s.stripBytes = s.scaleBytes + 4*groupWords(format)*groups*k.stripRows
	s.data = l.take(ceilDiv(source.rows, k.stripRows) * s.stripBytes)
	l.inParts(true, func(w *worker, from, to int) {
		for first := from; first < to; first += k.stripRows {
			w.roundStrip(s.strip(first/k.stripRows), source.slice(first, min(first+k.stripRows, to)), format)
		}
	})
	l.stored, l.strips, l.dots = stored{format: format, rows: source.rows, cols: source.cols}, s, &k.dotInt8
	if format == quant.Int4 {
		l.dots = &k.dotInt4
	}
}

func (w *worker) roundStrip(strip []byte, src stored, format quant.Format) {
	values := w.inputs.matrix(1, src.cols).values
	clear(values[src.cols:])
	groups := grown(&w.groups, len(values)/columnGroup)
	scales := w.results.take(len(groups) * w.stripRows)
	clear(scales)
	round, scatter := w.roundInt8, scatterBytes
	if format == quant.Int4 {
		round, scatter = w.roundInt4, scatterNibbles
	}
	codes, groupBytes := strip[2*len(scales):], 4*groupWords(format)*w.stripRows
	for row := range src.rows {
		w.widen.of(src.format)(values[:src.cols], src.data[row*src.stride:])
		round(groups, values, 1, 0)
		for g := range groups {
			scales[g*w.stripRows+row] = groups[g].scale
			scatter(codes[g*groupBytes+4*row:], 4*w.stripRows, (*[quads][4]byte)(unsafe.Pointer(&groups[g].codes)))
		}
	}
	w.narrow.f16(strip, scales)
}

// scatterBytes puts a group's codes into words that lie stride apart.
func scatterBytes(dst []byte, stride int, codes *[quads][4]byte) {
	for i := range quads {
		*(*[4]byte)(dst[i*stride:]) = codes[i]
	}
}

// scatterNibbles adds 8 to each code, and so makes the words that a checkpoint would have.
func scatterNibbles(dst []byte, stride int, codes *[quads][4]byte) {
	const lowNibbles, eights = 0x0f0f0f0f, 0x88888888
	for i := range quads / 2 {
		low, high := binary.LittleEndian.Uint32(codes[2*i][:]), binary.LittleEndian.Uint32(codes[2*i+1][:])
		binary.LittleEndian.PutUint32(dst[i*stride:], (low&lowNibbles|high&lowNibbles<<4)^eights)
	}
}
