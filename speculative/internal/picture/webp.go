package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"io"

	"golang.org/x/image/vp8"
	"golang.org/x/image/vp8l"
)

// readWebP walks the chunks itself, since package webp reads neither animations nor metadata.
func (f *file) readWebP(data []byte) error {
	const animationHeader = 16
	size := int64(binary.LittleEndian.Uint32(data[4:])) + 8
	var corner image.Point
	for rest := data[12:max(12, min(size, int64(len(data))))]; len(rest) >= 8; {
		kind, length := string(rest[:4]), int64(binary.LittleEndian.Uint32(rest[4:]))
		body := rest[8:min(8+length, int64(len(rest)))]
		next := min(8+len(body)+len(body)&1, len(rest))
		switch {
		case kind == "VP8X" && len(body) >= 10 && f.width == 0:
			f.width, f.height = uint24(body[4:])+1, uint24(body[7:])+1
		case kind == "EXIF" && f.exif == nil:
			f.exif = body
		case kind == "XMP " && f.xmp == nil:
			f.xmp = body
		case kind == "ANMF" && len(body) >= animationHeader && f.decode == nil:
			corner, next = image.Pt(2*uint24(body), 2*uint24(body[3:])), 8+animationHeader // the frame's own chunks follow
		case (kind == "VP8 " || kind == "VP8L") && f.decode == nil:
			if err := f.readWebPFrame(body, kind == "VP8L", corner); err != nil {
				return err
			}
		}
		rest = rest[next:]
	}
	switch {
	case size > int64(len(data)):
		return errCut
	case f.decode == nil:
		return errors.New("no frame")
	}
	return nil
}

func (f *file) readWebPFrame(frame []byte, lossless bool, corner image.Point) error {
	config, decode := lossyConfig, decodeLossy
	if lossless {
		config = func(frame []byte) (image.Config, error) { return vp8l.DecodeConfig(bytes.NewReader(frame)) }
		decode = func(frame []byte) (source, error) { return sourceOf(vp8l.Decode(bytes.NewReader(frame))) }
	}
	size, err := config(frame)
	if errors.Is(err, io.EOF) {
		return errCut
	} else if err != nil {
		return err
	}
	if f.width == 0 {
		f.width, f.height = size.Width, size.Height
	}
	place := image.Rect(0, 0, size.Width, size.Height).Add(corner)
	if place.Empty() || !place.In(image.Rect(0, 0, f.width, f.height)) {
		return errors.New("the frame does not fit the canvas")
	}
	f.decode = func() (source, error) {
		rows, err := decode(frame)
		return onCanvas(rows, place, [3]byte{}), err
	}
	return nil
}

func openLossy(frame []byte) (*vp8.Decoder, vp8.FrameHeader, error) {
	d := vp8.NewDecoder()
	d.Init(bytes.NewReader(frame), len(frame))
	header, err := d.DecodeFrameHeader()
	return d, header, err
}

func lossyConfig(frame []byte) (image.Config, error) {
	_, header, err := openLossy(frame)
	return image.Config{Width: header.Width, Height: header.Height}, err
}

func decodeLossy(frame []byte) (source, error) {
	d, _, err := openLossy(frame)
	if err != nil {
		return nil, err
	}
	m, err := d.DecodeFrame()
	return webpColors(m), err
}

func uint24(b []byte) int { return int(b[0]) | int(b[1])<<8 | int(b[2])<<16 }
