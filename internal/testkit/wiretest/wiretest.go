// Package wiretest sends requests to HTTP handlers, and reads JSON and named events as a client does.
package wiretest

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An Object is decoded JSON.
type Object map[string]any

// Child returns a member that is an object.
func (o Object) Child(name string) Object { return o[name].(map[string]any) }

// Text returns a member that is a string.
func (o Object) Text(name string) string { return o[name].(string) }

// Int returns a member that is a number.
func (o Object) Int(name string) int { return int(o[name].(float64)) }

// List returns a member that is a list of objects.
func (o Object) List(name string) (list []Object) {
	for _, element := range o[name].([]any) {
		list = append(list, element.(map[string]any))
	}
	return list
}

// JSON encodes a value compactly, with its keys sorted.
func JSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Request returns a POST of an object with these members.
func Request(path string, fields ...string) *http.Request {
	return httptest.NewRequest(http.MethodPost, path, strings.NewReader("{"+strings.Join(fields, ", ")+"}"))
}

// Send returns the response to a request, which must be JSON and have this status.
func Send(t testing.TB, h http.Handler, r *http.Request, status int) (response Object) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	require.Equal(t, status, w.Code, w.Body.String())
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &response))
	return response
}

// Post returns the response to a request that must succeed.
func Post(t testing.TB, h http.Handler, path string, fields ...string) Object {
	t.Helper()
	return Send(t, h, Request(path, fields...), http.StatusOK)
}

// Refusal returns the error of a request that must get a 400.
func Refusal(t testing.TB, h http.Handler, path string, fields ...string) Object {
	t.Helper()
	return Send(t, h, Request(path, fields...), http.StatusBadRequest).Child("error")
}

// Stream asks for a stream, and returns its events. Each must be named by its type.
func Stream(t testing.TB, h http.Handler, path string, fields ...string) (events []Object) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, Request(path, append([]string{`"stream": true`}, fields...)...))
	require.Equal(t, "text/event-stream", w.Header().Get("Content-Type"), w.Body.String())
	for text := range strings.SplitSeq(strings.TrimSuffix(w.Body.String(), "\n\n"), "\n\n") {
		name, data, _ := strings.Cut(text, "\ndata: ")
		require.False(t, strings.ContainsAny(data, "\r\n"), text)
		var event Object
		require.NoError(t, json.Unmarshal([]byte(data), &event), text)
		require.Equal(t, "event: "+event.Text("type"), name)
		events = append(events, event)
	}
	return events
}

// Types returns the events' types, with each run of one type as one.
func Types(events []Object) (types []string) {
	for i, event := range events {
		if i == 0 || event["type"] != events[i-1]["type"] {
			types = append(types, event.Text("type"))
		}
	}
	return types
}

// Without returns the JSON of copies of the objects that lack these members.
func Without(objects []Object, names ...string) string {
	copies := make([]Object, len(objects))
	for i, o := range objects {
		copies[i] = maps.Clone(o)
		for _, name := range names {
			delete(copies[i], name)
		}
	}
	return JSON(copies)
}
