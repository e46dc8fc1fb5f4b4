package picture

import (
	"fmt"
	"image"
	"image/color"
)

// A reader writes row y of a decoded image as RGB.
type reader func(y int, row []byte)

// A source is a decoded image. It makes a reader for each goroutine.
type source func() reader

func (r reader) shared() source { return func() reader { return r } }

// sourceOf takes the result of a decoder, whose bounds begin at zero. It reads the channels where they
// lie, since the methods of package color multiply them by alpha.
func sourceOf(decoded image.Image, err error) (source, error) {
	if err != nil {
		return nil, err
	}
	switch m := decoded.(type) {
	case *image.Gray:
		return channels(m.Pix, m.Stride, 1, 0), nil
	case *image.RGBA: // opaque
		return channels(m.Pix, m.Stride, 4, 1), nil
	case *image.NRGBA:
		return channels(m.Pix, m.Stride, 4, 1), nil
	case *image.RGBA64: // opaque
		return channels(m.Pix, m.Stride, 8, 2), nil
	case *image.NRGBA64:
		return channels(m.Pix, m.Stride, 8, 2), nil
	case *image.Paletted:
		return paletted(m, paletteOf(m.Palette)), nil
	case *image.CMYK:
		return inks(m), nil
	}
	return nil, fmt.Errorf("it decodes to a %T", decoded)
}

// channels reads pixels of size bytes, whose channels are gap bytes apart. Of 16 bits it keeps the high 8.
func channels(pix []byte, stride, size, gap int) source {
	return reader(func(y int, row []byte) {
		in := pix[y*stride:]
		for at := 0; len(row) >= 3; at, row = at+size, row[3:] {
			row[0], row[1], row[2] = in[at], in[at+gap], in[at+2*gap]
		}
	}).shared()
}

// clippedGray reads big-endian values of 16 bits, size bytes apart. Pillow clips those instead of scaling them.
func clippedGray(pix []byte, stride, size int) source {
	return reader(func(y int, row []byte) {
		in := pix[y*stride:]
		for at := 0; len(row) >= 3; at, row = at+size, row[3:] {
			v := clip(int32(in[at])<<8 | int32(in[at+1]))
			row[0], row[1], row[2] = v, v, v
		}
	}).shared()
}

type palette [256][3]byte

func paletteOf(colors color.Palette) *palette {
	p := new(palette)
	for i, c := range colors {
		straight := color.NRGBAModel.Convert(c).(color.NRGBA) // leaves an NRGBA as it is
		p[i] = [3]byte{straight.R, straight.G, straight.B}
	}
	return p
}

func paletted(m *image.Paletted, colors *palette) source {
	return reader(func(y int, row []byte) {
		for x, index := range m.Pix[y*m.Stride:][:len(row)/3] {
			*(*[3]byte)(row[3*x:]) = colors[index]
		}
	}).shared()
}

func inks(m *image.CMYK) source {
	return reader(func(y int, row []byte) {
		for in := m.Pix[y*m.Stride:]; len(row) >= 3; in, row = in[4:], row[3:] {
			white := 255 - int(in[3])
			for c := range 3 {
				row[c] = byte(white - (int(in[c])*white+127)/255)
			}
		}
	}).shared()
}

// onCanvas puts the first frame of an animation in its place.
func onCanvas(frame source, place image.Rectangle, background [3]byte) source {
	return func() reader {
		read := frame()
		return func(y int, row []byte) {
			inside := y >= place.Min.Y && y < place.Max.Y
			if !inside || 3*place.Dx() < len(row) {
				for rest := row; len(rest) >= 3; rest = rest[3:] {
					*(*[3]byte)(rest) = background
				}
			}
			if inside {
				read(y-place.Min.Y, row[3*place.Min.X:3*place.Max.X])
			}
		}
	}
}

func clip(v int32) byte { return byte(min(max(v, 0), 255)) }
