package serving

import (
	"bytes"
	"encoding/base64"

	"github.com/eaglet/eaglet/speculative/chat"
)

// imageKeys name the strings that hold images, in any of the APIs.
var imageKeys = []string{`"url"`, `"image_url"`, `"data"`}

// AllowImage counts an image part. It refuses the part if the model takes no images, or the request has too many.
func (o Object) AllowImage(kind string) {
	switch o.images++; {
	case o.maxImages == 0:
		o.Unsupported("type", "is %q, but the model takes no images; it has no vision tower, or was opened without it", kind)
	case o.images > o.maxImages:
		o.Invalid("type", "begins image %d, and the limit is %d in a request", o.images, o.maxImages)
	}
}

// ImageData reads a field that is a file in base64.
func (o Object) ImageData(name string) chat.Part {
	return o.imageFrom(name, o.imageText(name))
}

// ImageURL reads a field that is a data URL. Any other URL needs Options.FetchImage.
func (o Object) ImageURL(name string) chat.Part {
	const scheme, encoding = "data:", ";base64"
	url := bytes.TrimSpace(o.imageText(name))
	if len(url) < len(scheme) || !bytes.EqualFold(url[:len(scheme)], []byte(scheme)) {
		return o.fetchedImage(name, url)
	}
	// The file says what format it is in, and clients often name another.
	header, data, found := bytes.Cut(url, []byte(","))
	if !found || !bytes.EqualFold(header[max(0, len(header)-len(encoding)):], []byte(encoding)) {
		o.Invalid(name, "must be in base64, as in data:image/png;base64,...")
	}
	return o.imageFrom(name, data)
}

// imageText returns a string without copying it, unless it has escapes.
func (o Object) imageText(name string) []byte {
	o.Require(name)
	quoted := o.fields[name]
	o.textBytes -= len(quoted)
	if o.Failed() || quoted[0] != '"' || bytes.IndexByte(quoted, '\\') >= 0 {
		return []byte(o.Text(name))
	}
	o.Ignore(name)
	return quoted[1 : len(quoted)-1]
}

func (o Object) imageFrom(name string, text []byte) chat.Part {
	if o.Failed() {
		return chat.Part{}
	}
	file, err := decodeBase64(text)
	if err != nil {
		o.Invalid(name, "is not valid base64")
	} else if len(file) == 0 {
		o.Invalid(name, "has an empty image")
	}
	return chat.Part{Image: file}
}

// decodeBase64 takes either alphabet, with or without padding and white space.
func decodeBase64(text []byte) ([]byte, error) {
	text = bytes.Trim(text, "= \r\n")
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(text, '-') >= 0 || bytes.IndexByte(text, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	if bytes.IndexByte(text, ' ') >= 0 { // line breaks are skipped anyway
		text = bytes.ReplaceAll(text, []byte(" "), nil)
	}
	return encoding.AppendDecode(make([]byte, 0, encoding.DecodedLen(len(text))), text)
}
