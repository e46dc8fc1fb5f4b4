package serving

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
)

// prepare calls the endpoint. For a POST it first reads the body, and waits for its turn.
func (r *Request) prepare(out responder, route Route) (Reply, error) {
	if route.Method != http.MethodPost {
		return route.Endpoint(r)
	}
	s := r.server
	pieces, size, err := r.readBody(out)
	if err != nil {
		return nil, err
	}
	leave, err := s.pool.Enter(r.Context(), size)
	if err != nil {
		return nil, s.failure(err)
	}
	defer leave()
	if r.Body, err = parseObject(r.Context(), bytes.Join(pieces, nil)); err != nil {
		if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
			err = Errorf(http.StatusBadRequest, "invalid_json", "the body has the Content-Encoding %q; send it uncompressed", encoding)
		}
		return nil, err
	}
	defer func() { r.Body = Object{} }() // which the reply must not keep alive
	model := s.Model                     // a request may leave it out
	r.Body.Read("model", "a string", &model)
	if err := s.checkModel(model); err != nil {
		return nil, err
	}
	defer r.logUnknown()
	return route.Endpoint(r)
}

// readBody reserves memory as the body arrives, so that a slow sender holds no more than it has sent.
func (r *Request) readBody(out responder) (pieces [][]byte, size int, err error) {
	body := http.MaxBytesReader(out.ResponseWriter, r.Request.Body, r.server.MaxBodyBytes)
	for {
		piece, err := io.ReadAll(io.LimitReader(body, freeBytes))
		refusal := r.Held.Grow(len(piece))
		if refusal != nil {
			r.Held.Release()
			pieces = nil
			_, err = io.Copy(io.Discard, body) // most clients read no answer until they have sent it all
		}
		switch {
		case errors.As(err, new(*http.MaxBytesError)):
			return nil, 0, Errorf(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", r.server.MaxBodyBytes)
		case err != nil || refusal != nil:
			return nil, 0, cmp.Or[error](refusal, Errorf(http.StatusBadRequest, "invalid_value", "the body could not be read: %v", err))
		}
		if pieces, size = append(pieces, piece), size+len(piece); len(piece) < freeBytes {
			return pieces, size, nil
		}
	}
}
