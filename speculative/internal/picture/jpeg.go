package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/color"
	"image/jpeg"
	"io"
	"slices"
	"strings"
	"sync"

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

// standardTables returns a segment with the Huffman tables that the standard suggests, and that package jpeg
// writes. A webcam's frames leave them out.
var standardTables = sync.OnceValue(func() []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // which cannot fail
	segment := file.Bytes()[bytes.Index(file.Bytes(), []byte{0xff, huffmanTables}):]
	return segment[:2+binary.BigEndian.Uint16(segment[2:])]
})

func decodeJPEG(data []byte) (source, error) {
	start, convert := "\xff\xd8", fromFullRange
	if config, _ := jpeg.DecodeConfig(bytes.NewReader(data)); config.ColorModel == color.RGBAModel {
		// The planes are red, green and blue. With a JFIF segment, package jpeg leaves them for us to stretch.
		start, convert = start+"\xff\xe0\x00\x07JFIF\x00", interleave
	}
	decoded, err := jpeg.Decode(io.MultiReader(strings.NewReader(start), bytes.NewReader(standardTables()), bytes.NewReader(data[2:])))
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
	var frame, scan []byte
	for rest, scans := data[2:], 0; ; {
		at := bytes.IndexByte(rest, 0xff)
		if at < 0 || at+1 == len(rest) {
			return errCut
		}
		rest = rest[at+1:]
		marker := rest[0]
		restarts := marker >= firstRestart && marker < startOfImage
		switch {
		case marker == endOfImage:
			return nil
		case restarts && miscountsRestarts(frame, scan):
			return fault.Unsupported("JPEG files that combine restart markers and subsampled colors with progressive or separate scans")
		case marker == 0 || marker == 0xff || restarts:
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
			if frame != nil || len(body) < 6 {
				return errors.New("bad frame header")
			}
			frame = body
			f.height, f.width = int(binary.BigEndian.Uint16(body[1:])), int(binary.BigEndian.Uint16(body[3:]))
			if body[0] != 8 {
				return fault.Unsupported("JPEG files with %d bits a sample", body[0])
			}
		case marker > progressive && marker <= lastFrame && marker != huffmanTables:
			return fault.Unsupported("lossless, hierarchical or arithmetic-coded JPEG files")
		case marker == startOfScan:
			if scan, scans = body, scans+1; scans > maxScans {
				return fault.Unsupported("JPEG files of more than %d scans", maxScans)
			}
		case marker == app1 && scans == 0 && f.exif == nil && hasAt(body, 0, exifPrefix):
			f.exif = body
		case marker == app1 && scans == 0 && hasAt(body, 0, xmpPrefix):
			f.xmp = body
		}
	}
}

// miscountsRestarts reports whether a scan is of one component, which has more samples than another. Package
// jpeg then looks for restart markers in the wrong places, and would call a sound file damaged.
func miscountsRestarts(frame, scan []byte) bool {
	const oneByOne = 0x11
	if frame == nil || frame[5] == 1 || len(scan) < 2 || scan[0] != 1 {
		return false
	}
	for component := range slices.Chunk(frame[6:min(len(frame), 6+3*4)], 3) {
		if len(component) == 3 && component[0] == scan[1] {
			return component[1] != oneByOne
		}
	}
	return false
}
