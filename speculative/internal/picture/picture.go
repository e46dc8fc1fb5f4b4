// Package picture decodes and resizes images as the models' makers do, with Pillow 11.3.
//
// It follows transformers' load_image: the first frame is turned upright by its EXIF orientation and
// converted to RGB. Transparency is dropped, not blended, and color profiles are ignored. Moonshot's own
// loader differs only in that it ignores the orientation.
//
// PNG, GIF, WebP and resizing give Pillow's pixels exactly. JPEG differs by rounding, at most 3 levels
// of 255. The exception is a CMYK JPEG with subsampled colors, whose edges are not smoothed.
package picture

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/internal/fault"
)

// MaxPixels is the most that [Decode] takes, whatever its caller allows.
const MaxPixels = 1 << 28

// ErrUnreadable matches every error of this package.
var ErrUnreadable = errors.New("the image cannot be read")

// maxSide bounds the tables of a resize, which grow with the sides and not with the area.
const maxSide = 1 << 20

// An RGB is an image in memory.
type RGB struct {
	Width, Height int
	// Pix holds the pixels row by row, 3 bytes each.
	Pix []byte
}

func newRGB(width, height int) *RGB { return &RGB{width, height, make([]byte, 3*width*height)} }

func (p *RGB) row(y int) []byte { return p.Pix[3*p.Width*y : 3*p.Width*(y+1)] }

// A file is what can be learned of an image without decoding it.
type file struct {
	format        string
	width, height int
	exif, xmp     []byte
	decode        func() (source, error)
}

// Size returns the size that [Decode] would give, without decoding. It also finds a file that is cut
// short. A size over [MaxPixels] is returned whatever follows it, so that the caller can name its own limit.
func Size(data []byte) (width, height int, err error) {
	f, err := open(data)
	if err != nil && !f.hasTooManyPixels() {
		return 0, 0, fault.Mark(ErrUnreadable, err)
	}
	width, height = f.orientation().size(f.width, f.height)
	return width, height, nil
}

// Decode returns the pixels of a PNG, JPEG, WebP or GIF file.
func Decode(data []byte) (*RGB, error) {
	f, err := open(data)
	if err != nil {
		return nil, fault.Mark(ErrUnreadable, err)
	}
	rows, err := f.decodeSafely()
	if err != nil {
		return nil, fault.Mark(ErrUnreadable, f.explain(err))
	}
	return f.orientation().collect(rows, f.width, f.height), nil
}

// decodeSafely keeps a decoder's panic over one file from ending the program.
func (f *file) decodeSafely() (rows source, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return f.decode()
}

// open reads the metadata of a file. Even with an error, it returns what it has read so far.
func open(data []byte) (*file, error) {
	f := new(file)
	var read func(data []byte) error
	switch {
	case hasAt(data, 0, "\x89PNG"):
		f.format, read = "PNG", f.readPNG
	case hasAt(data, 0, "\xff\xd8"):
		f.format, read = "JPEG", f.readJPEG
	case hasAt(data, 0, "RIFF") && hasAt(data, 8, "WEBP"):
		f.format, read = "WebP", f.readWebP
	case hasAt(data, 0, "GIF8"):
		f.format, read = "GIF", f.readGIF
	default:
		return f, unknownFormat(data)
	}
	switch err := read(data); {
	case f.hasTooManyPixels() || max(f.width, f.height) > maxSide:
		return f, fmt.Errorf("the %s image claims %d by %d pixels, and the limits are %d in all and %d on a side",
			f.format, f.width, f.height, MaxPixels, maxSide)
	case err != nil:
		return f, f.explain(err)
	case f.width == 0 || f.height == 0:
		return f, fmt.Errorf("the %s image has no pixels", f.format)
	}
	return f, nil
}

func (f *file) hasTooManyPixels() bool { return int64(f.width)*int64(f.height) > MaxPixels }

var errCut = io.ErrUnexpectedEOF

// explain rewords an error from a format's reader or decoder.
func (f *file) explain(err error) error {
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return err
	case errors.Is(err, errCut):
		return fault.Errorf(err, "the %s file is cut short", f.format)
	}
	reason := err.Error()
	if i := strings.LastIndex(reason, ": "); i >= 0 {
		reason = reason[i+2:] // the decoders begin with labels
	}
	return fmt.Errorf("the %s file is damaged (%s)", f.format, reason)
}

func hasAt(data []byte, offset int, text string) bool {
	return len(data) >= offset+len(text) && string(data[offset:offset+len(text)]) == text
}

// inBands splits the rows of an image into ranges, and calls work for them concurrently. pixels is the
// approximate size of the image.
func inBands(rows, pixels int, work func(from, to int)) {
	const pixelsPerBand, maxBands = 1 << 18, 8
	bands := max(1, min(runtime.GOMAXPROCS(0), maxBands, pixels/pixelsPerBand, rows))
	var group sync.WaitGroup
	for i := 1; i < bands; i++ {
		group.Go(func() { work(rows*i/bands, rows*(i+1)/bands) })
	}
	work(0, rows/bands)
	group.Wait()
}
