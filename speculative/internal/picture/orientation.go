package picture

import (
	"bytes"
	"encoding/binary"
)

// An orientation says how to turn an image upright: mirror it as stored, and then exchange its axes.
type orientation struct{ mirrorX, mirrorY, transpose bool }

// orientation takes EXIF's, or else XMP's. Metadata that is damaged leaves the image as it is.
func (f *file) orientation() orientation {
	value, found := exifOrientation(f.exif)
	if !found {
		value = xmpOrientation(f.xmp)
	}
	return orientation{
		mirrorX:   value == 2 || value == 3 || value == 7 || value == 8,
		mirrorY:   value == 3 || value == 4 || value == 6 || value == 7,
		transpose: value >= 5 && value <= 8,
	}
}

const exifPrefix = "Exif\x00\x00"

// exifOrientation looks in the first directory of a TIFF structure.
func exifOrientation(tiff []byte) (value uint32, found bool) {
	const orientationTag, typeShort, typeLong, entrySize = 0x112, 3, 4, 12
	for hasAt(tiff, 0, exifPrefix) {
		tiff = tiff[len(exifPrefix):]
	}
	var order binary.ByteOrder = binary.BigEndian
	if hasAt(tiff, 0, "II") {
		order = binary.LittleEndian
	}
	if len(tiff) < 8 || order.Uint16(tiff[2:]) != 42 || int64(order.Uint32(tiff[4:]))+2 > int64(len(tiff)) {
		return 0, false
	}
	directory := tiff[order.Uint32(tiff[4:]):]
	for n, entry := order.Uint16(directory), directory[2:]; n > 0 && len(entry) >= entrySize; n, entry = n-1, entry[entrySize:] {
		switch tag, kind := order.Uint16(entry), order.Uint16(entry[2:]); {
		case tag == orientationTag && kind == typeShort:
			return uint32(order.Uint16(entry[8:])), true
		case tag == orientationTag && kind == typeLong:
			return order.Uint32(entry[8:]), true
		}
	}
	return 0, false
}

func xmpOrientation(xmp []byte) uint32 {
	for _, before := range []string{`tiff:Orientation="`, "tiff:Orientation>"} {
		if _, after, _ := bytes.Cut(xmp, []byte(before)); len(after) > 0 {
			return uint32(after[0] - '0')
		}
	}
	return 0
}

func (o orientation) size(width, height int) (int, int) {
	if o.transpose {
		return height, width
	}
	return width, height
}

// collect returns the upright image of a source that has the given size.
func (o orientation) collect(from source, width, height int) *RGB {
	p := newRGB(o.size(width, height))
	inBands(height, width*height, func(first, end int) {
		read := from()
		readMirrored := func(y int, row []byte) {
			if o.mirrorY {
				y = height - 1 - y
			}
			if read(y, row); o.mirrorX {
				mirror(row)
			}
		}
		if !o.transpose {
			for y := first; y < end; y++ {
				readMirrored(y, p.row(y))
			}
			return
		}
		// Columns are written several at a time, so that each cache line is fetched about once.
		strip := newRGB(width, min(32, end-first))
		for y := first; y < end; y += strip.Height {
			rows := min(strip.Height, end-y)
			for i := range rows {
				readMirrored(y+i, strip.row(i))
			}
			for x := range width {
				out := p.row(x)[3*y : 3*(y+rows)]
				for at := 3 * x; len(out) >= 3; at, out = at+3*width, out[3:] {
					*(*[3]byte)(out) = [3]byte(strip.Pix[at : at+3])
				}
			}
		}
	})
	return p
}

func mirror(row []byte) {
	for ; len(row) >= 6; row = row[3 : len(row)-3] {
		left, right := (*[3]byte)(row), (*[3]byte)(row[len(row)-3:])
		*left, *right = *right, *left
	}
}
