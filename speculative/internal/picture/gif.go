package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/gif"
	"io"
	"slices"
)

// readGIF reads up to the end of the first frame. Package gif forgets the color of the transparent index,
// and refuses a frame that overhangs the screen, so it is given only that frame's indices to decode.
func (f *file) readGIF(data []byte) error {
	const screenEnd, descriptorSize, graphicControl = 13, 10, 0xf9
	if len(data) < screenEnd {
		return errCut
	}
	at := func(b []byte) image.Point {
		return image.Pt(int(binary.LittleEndian.Uint16(b)), int(binary.LittleEndian.Uint16(b[2:])))
	}
	f.width, f.height = at(data[6:]).X, at(data[6:]).Y
	table, rest := colorTable(data[10], data[screenEnd:])
	background := byte(0)
	for len(rest) > 1 && rest[0] != ',' {
		switch {
		case rest[0] == ';':
			return errors.New("no frame")
		case rest[0] != '!':
			rest = rest[1:]
			continue
		case len(rest) > 6 && rest[1] == graphicControl && rest[3]&1 != 0:
			background = rest[6] // the transparent index
		}
		rest, _ = skipBlocks(rest[2:])
	}
	if len(rest) < descriptorSize {
		return errCut
	}
	size, flags := rest[5:9], rest[9]
	place := image.Rectangle{Max: at(size)}.Add(at(rest[1:]))
	f.width, f.height = max(f.width, place.Max.X), max(f.height, place.Max.Y)
	own, coded := colorTable(flags, rest[descriptorSize:])
	if own != nil {
		table = own
	}
	if _, ends := skipBlocks(coded[min(1, len(coded)):]); !ends {
		return errCut
	}
	f.decode = func() (source, error) {
		const fullTable, interlaced = 0x87, 0x40
		header := slices.Concat([]byte("GIF89a"), size, []byte{fullTable, 0, 0}, make([]byte, 3*256), []byte{',', 0, 0, 0, 0}, size, []byte{flags & interlaced})
		indices, err := gif.Decode(io.MultiReader(bytes.NewReader(header), bytes.NewReader(coded)))
		if err != nil {
			return nil, err
		}
		colors := gifPalette(table)
		return onCanvas(paletted(indices.(*image.Paletted), colors), place, colors[background]), nil
	}
	return nil
}

// colorTable cuts off the table that flags announce, if any.
func colorTable(flags byte, data []byte) (table, rest []byte) {
	if flags&0x80 == 0 {
		return nil, data
	}
	size := min(3<<(flags&7+1), len(data))
	return data[:size], data[size:]
}

// skipBlocks returns what follows a run of blocks that each begin with their length.
func skipBlocks(data []byte) (rest []byte, ends bool) {
	for len(data) > 0 && data[0] != 0 {
		data = data[min(1+int(data[0]), len(data)):]
	}
	if len(data) == 0 {
		return nil, false
	}
	return data[1:], true
}

// gifPalette is gray if there is no table.
func gifPalette(table []byte) *palette {
	colors := new(palette)
	for i := range colors {
		if table == nil {
			colors[i] = [3]byte{byte(i), byte(i), byte(i)}
		} else if 3*i < len(table) {
			colors[i] = [3]byte(table[3*i:])
		}
	}
	return colors
}
