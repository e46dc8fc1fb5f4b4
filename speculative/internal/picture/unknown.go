package picture

import (
	"bytes"
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
)

// unknownFormat refuses a file, by the name of its format if people often send that as an image.
func unknownFormat(data []byte) error {
	if len(data) == 0 {
		return errors.New("the image is empty")
	}
	if name := formatName(data[:min(len(data), 1024)]); name != "" {
		return fault.Unsupported("%s as an image, only PNG, JPEG, WebP and GIF", name)
	}
	return fault.Errorf(errors.ErrUnsupported, "the image is in an unknown format, not PNG, JPEG, WebP or GIF")
}

func formatName(head []byte) string {
	if hasAt(head, 4, "ftyp") {
		switch brands := head[8:min(len(head), 40)]; {
		case bytes.Contains(brands, []byte("avi")):
			return "AVIF"
		case bytes.Contains(brands, []byte("hei")) || bytes.Contains(brands, []byte("mif1")):
			return "HEIC"
		}
		return "MP4 video"
	}
	for _, known := range []struct{ magic, name string }{
		{"%PDF", "PDF"}, {"BM", "BMP"}, {"II*\x00", "TIFF"}, {"MM\x00*", "TIFF"}, {"8BPS", "PSD"}, {"\x00\x00\x01\x00", "ICO"},
		{"\xff\x0a", "JPEG XL"}, {"\x00\x00\x00\x0cJXL ", "JPEG XL"}, {"\x00\x00\x00\x0cjP  ", "JPEG 2000"}, {"\x1a\x45\xdf\xa3", "WebM video"},
		{"iVBORw0K", "base64 text"}, {"/9j/", "base64 text"}, {"data:", "the text of a data URL"},
	} {
		if hasAt(head, 0, known.magic) {
			return known.name
		}
	}
	switch text := bytes.ToLower(head); {
	case bytes.Contains(text, []byte("<html")):
		return "HTML"
	case bytes.Contains(text, []byte("<svg")):
		return "SVG"
	}
	return ""
}
