package serving

import (
	"bytes"
	"errors"
	"net/http"

	"github.com/eaglet/eaglet/speculative/chat"
)

// An endpoint that meets a URL runs twice. The first run only lists the URLs. They are fetched between
// the runs, because few endpoints may run at once and none should wait for the network.

// errUnfetched ends the first run.
var errUnfetched = errors.New("the images have not been fetched")

// A link is a URL, and the field that has it.
type link struct{ url, field string }

func (o Object) fetchedImage(name string, url []byte) chat.Part {
	const longestURL = 8 << 10
	switch {
	case o.Failed():
	case o.fetched == nil:
		o.Unsupported(name, "is not a data URL, and this server fetches no URL and reads no path; send the image as data:image/png;base64,...")
	case len(url) > longestURL:
		o.Invalid(name, "is not a data URL, and any other may have only %d bytes", longestURL)
	case o.fetched[string(url)] != nil:
		return chat.Part{Image: o.fetched[string(url)]}
	default:
		o.links = append(o.links, link{string(url), o.Path(name)})
	}
	return chat.Part{}
}

// fetch adds the files to fetched, and returns the size of a body that has grown by them. It counts a file
// each time that it is used, since the engine copies it each time.
func (r *Request) fetch(links []link, fetched map[string][]byte, size int) (int, error) {
	for _, l := range links {
		var err error
		file, known := fetched[l.url]
		if known {
			err = r.Held.Grow(len(file))
		} else {
			file, err = r.download(l.url, r.server.MaxBodyBytes-int64(size))
		}
		fetched[l.url], size = file, size+len(file)
		switch {
		case r.Context().Err() != nil:
			return 0, r.server.failure(r.Context().Err())
		case errors.Is(err, errOverLimit) || int64(size) > r.server.MaxBodyBytes:
			return 0, tooLarge("the body, with the images that it links to, is", r.server.MaxBodyBytes)
		case errors.As(err, new(*Error)):
			return 0, err
		case err != nil:
			refusal := Errorf(http.StatusBadRequest, "invalid_image_url", "%s could not be fetched: %v", own(l.field), err)
			refusal.Param = l.field
			return 0, refusal
		}
	}
	return size, nil
}

func (r *Request) download(url string, limit int64) ([]byte, error) {
	source, err := r.server.FetchImage(r.Context(), url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }() // it was only read
	pieces, size, err := r.readHeld(source, limit)
	if err == nil && size == 0 {
		err = errors.New("the file is empty")
	}
	return bytes.Join(pieces, nil), err
}
