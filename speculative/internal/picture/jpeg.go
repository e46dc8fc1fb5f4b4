package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/color"
	"image/jpeg"
	"io"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// maxScans bounds the work of a progressive file, where a few bytes can order a pass over all pixels.
// Encoders write about ten.
const maxScans = 64

// These are the markers that begin segments.
const (
	baseline, progressive, huffmanTables, lastFrame     = 0xc0, 0xc2, 0xc4, 0xcf
	firstRestart, startOfImage, endOfImage, startOfScan = 0xd0, 0xd8, 0xd9, 0xda
	app1                                                = 0xe1
)

const xmpPrefix = "http://ns.adobe.com/xap/1.0/\x00"

func decodeJPEG(data []byte) (source, error) {
	var in io.Reader = bytes.NewReader(data)
	convert := fromFullRange
	if config, _ := jpeg.DecodeConfig(bytes.NewReader(data)); config.ColorModel == color.RGBAModel {
		// The planes are red, green and blue. With a JFIF segment, package jpeg leaves them for us to stretch.
		in, convert = io.MultiReader(strings.NewReader("\xff\xd8\xff\xe0\x00\x07JFIF\x00"), bytes.NewReader(data[2:])), interleave
	}
	decoded, err := jpeg.Decode(in)
	if feature, ok := errors.AsType[jpeg.UnsupportedError](err); ok {
		return nil, fault.Unsupported("this kind of JPEG file (%s)", string(feature))
	}
	if m, ok := decoded.(*image.YCbCr); ok {
		return planes(m, jpegStretch(m), convert), nil
	}
	return sourceOf(decoded, err)
}

// readJPEG walks the segments, and skips the coded data between them.
func (f *file) readJPEG(data []byte) error {
	f.decode = func() (source, error) { return decodeJPEG(data) }
	for rest, frames, scans := data[2:], 0, 0; ; {
		at := bytes.IndexByte(rest, 0xff)
		if at < 0 || at+1 == len(rest) {
			return errCut
		}
		rest = rest[at+1:]
		marker := rest[0]
		switch {
		case marker == endOfImage:
			return nil
		case marker == 0 || marker == 0xff || marker >= firstRestart && marker < startOfImage:
			continue
		case len(rest) < 3 || int(binary.BigEndian.Uint16(rest[1:])) >= len(rest):
			return errCut
		case binary.BigEndian.Uint16(rest[1:]) < 2:
			return errors.New("bad segment length")
		}
		body := rest[3 : 1+int(binary.BigEndian.Uint16(rest[1:]))]
		rest = rest[3+len(body):]
		switch {
		case marker >= baseline && marker <= progressive:
			if frames++; frames > 1 || len(body) < 5 {
				return errors.New("bad frame header")
			}
			f.height, f.width = int(binary.BigEndian.Uint16(body[1:])), int(binary.BigEndian.Uint16(body[3:]))
			if body[0] != 8 {
				return fault.Unsupported("JPEG files with %d bits a sample", body[0])
			}
		case marker > progressive && marker <= lastFrame && marker != huffmanTables:
			return fault.Unsupported("lossless, hierarchical or arithmetic-coded JPEG files")
		case marker == startOfScan:
			if scans++; scans > maxScans {
				return fault.Unsupported("JPEG files of more than %d scans", maxScans)
			}
		case marker == app1 && scans == 0 && f.exif == nil && hasAt(body, 0, exifPrefix):
			f.exif = body
		case marker == app1 && scans == 0 && hasAt(body, 0, xmpPrefix):
			f.xmp = body
		}
	}
}
