package picture

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"image"
	"image/png"
	"io"
)

// readPNG walks the chunks, since metadata may follow the pixels.
func (f *file) readPNG(data []byte) error {
	const headerEnd, colorTypeAt, grayType, overhead = 33, 25, 0, 12
	switch {
	case len(data) < headerEnd:
		return errCut
	case !hasAt(data, 4, "\r\n\x1a\n\x00\x00\x00\x0dIHDR") || data[16]|data[20] > 127:
		return errors.New("bad header")
	}
	f.width, f.height = int(binary.BigEndian.Uint32(data[16:])), int(binary.BigEndian.Uint32(data[20:]))
	f.decode = func() (source, error) {
		decoded, err := png.Decode(bytes.NewReader(data))
		if m, ok := decoded.(*image.Gray16); ok {
			return clippedGray(m.Pix, m.Stride, 2), nil
		}
		if m, ok := decoded.(*image.NRGBA64); ok && data[colorTypeAt] == grayType { // with a transparent value
			return clippedGray(m.Pix, m.Stride, 8), nil
		}
		return sourceOf(decoded, err)
	}
	var exifText, xmpText pngText
	for rest := data[headerEnd:]; ; {
		if len(rest) < overhead || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)-overhead) {
			return errCut
		}
		chunk := pngText{string(rest[4:8]), rest[8:][:binary.BigEndian.Uint32(rest)]}
		rest = rest[overhead+len(chunk.body):]
		switch chunk.kind {
		case "eXIf":
			f.exif = chunk.body
		case "tEXt", "zTXt", "iTXt":
			if hasAt(chunk.body, 0, "Raw profile type exif\x00") {
				exifText = chunk
			} else if hasAt(chunk.body, 0, "XML:com.adobe.xmp\x00") {
				xmpText = chunk
			}
		case "IEND":
			if f.xmp = xmpText.text(); f.exif == nil {
				f.exif = rawProfile(exifText.text())
			}
			return nil
		}
	}
}

// A pngText is a chunk that holds a keyword and a text.
type pngText struct {
	kind string
	body []byte
}

func (c pngText) text() []byte {
	_, text, _ := bytes.Cut(c.body, []byte{0})
	compressed := c.kind == "zTXt"
	switch {
	case compressed && len(text) > 0:
		text = text[1:]
	case c.kind == "iTXt" && len(text) > 1:
		compressed = text[0] != 0
		_, text, _ = bytes.Cut(text[2:], []byte{0}) // the language
		_, text, _ = bytes.Cut(text, []byte{0})     // the keyword in it
	}
	if !compressed {
		return text
	}
	inflated, err := zlib.NewReader(bytes.NewReader(text))
	if err != nil {
		return nil
	}
	const limit = 128 << 10 // EXIF has at most 64 KiB, here in hexadecimal
	text, _ = io.ReadAll(io.LimitReader(inflated, limit))
	return text
}

// rawProfile reads EXIF as ImageMagick writes it: three lines of heading, and then lines of hexadecimal.
func rawProfile(text []byte) []byte {
	for range 3 {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	profile, _ := hex.AppendDecode(nil, bytes.ReplaceAll(text, []byte("\n"), nil))
	return profile
}
