package serving

import (
	"bytes"
	"errors"
	"io"
	"net/http"
)

// prepare calls the endpoint. For a POST it first reads the body, and any images that it links to.
func (r *Request) prepare(out responder, route Route) (Reply, error) {
	if route.Method != http.MethodPost {
		return route.Endpoint(r)
	}
	limit := r.server.MaxTextBytes
	if route.Images {
		limit = r.server.MaxBodyBytes
	}
	pieces, size, err := r.readBody(out, limit)
	if err != nil {
		return nil, err
	}
	var fetched map[string][]byte
	if r.server.FetchImage != nil {
		fetched = map[string][]byte{}
	}
	reply, links, err := r.call(route.Endpoint, &pieces, size, fetched)
	if !errors.Is(err, errUnfetched) {
		return reply, err
	}
	r.Held.resize(int64(size)) // the endpoint will ask for the rest again
	if size, err = r.fetch(links, fetched, size); err != nil {
		return nil, err
	}
	reply, _, err = r.call(route.Endpoint, &pieces, size, fetched)
	return reply, err
}

// call waits until a body of this size may be prepared. It then parses the body, and calls the endpoint.
func (r *Request) call(endpoint Endpoint, pieces *[][]byte, size int, fetched map[string][]byte) (Reply, []link, error) {
	s := r.server
	leave, err := s.pool.Enter(r.Context(), size)
	if err != nil {
		return nil, nil, s.failure(err)
	}
	defer leave()
	if len(*pieces) > 1 {
		*pieces = [][]byte{bytes.Join(*pieces, nil)}
	}
	if r.Body, err = parseObject(r.Context(), (*pieces)[0], s.MaxTextBytes); err != nil {
		if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
			err = Errorf(http.StatusBadRequest, "invalid_json", "the body has the Content-Encoding %q; send it uncompressed", encoding)
		}
		return nil, nil, err
	}
	defer func() { r.Body = Object{} }() // so that the reply does not keep the body in memory
	if r.Body.fetched = fetched; s.Info.Images {
		r.Body.maxImages = s.Info.Limits.MaxImages
	}
	model := s.Model // a request may leave it out
	r.Body.Read("model", "a string", &model)
	if err := s.checkModel(model); err != nil {
		return nil, nil, err
	}
	defer r.logUnknown()
	reply, err := endpoint(r)
	return reply, r.Body.links, err
}

func (r *Request) readBody(out responder, limit int64) (pieces [][]byte, size int, err error) {
	body := http.MaxBytesReader(out.ResponseWriter, r.Request.Body, limit)
	pieces, size, err = r.readHeld(body, limit)
	refusal, refused := errors.AsType[*Error](err)
	if refused {
		r.Held.Release()
		_, err = io.Copy(io.Discard, body) // most clients read the answer only after they have sent the whole body
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, 0, tooLarge("the body is", limit)
	case refused:
		return nil, 0, refusal
	case err != nil:
		return nil, 0, Errorf(http.StatusBadRequest, "invalid_value", "the body could not be read: %v", err)
	}
	return pieces, size, nil
}

var errOverLimit = errors.New("over the limit")

// readHeld reserves memory as the data arrives, so that a slow sender holds no more than it has sent.
func (r *Request) readHeld(from io.Reader, limit int64) (pieces [][]byte, size int, err error) {
	for {
		piece := new(bytes.Buffer)
		if size > 0 {
			piece = bytes.NewBuffer(make([]byte, 0, freeBytes+bytes.MinRead)) // so that it never has to move
		}
		if _, err := piece.ReadFrom(io.LimitReader(from, freeBytes)); err != nil {
			return nil, 0, err
		}
		if size += piece.Len(); int64(size) > limit {
			return nil, 0, errOverLimit
		}
		if err := r.Held.Grow(piece.Len()); err != nil {
			return nil, 0, err
		}
		if pieces = append(pieces, piece.Bytes()); piece.Len() < freeBytes {
			return pieces, size, nil
		}
	}
}

func tooLarge(subject own, limit int64) *Error {
	return Errorf(http.StatusRequestEntityTooLarge, "request_too_large", "%s over the limit of %d bytes", subject, limit)
}
