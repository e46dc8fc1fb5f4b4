package clients_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// checks has the SDKs' types for each route's answer, and for its events.
var checks = map[string]struct{ whole, event func(data []byte) []string }{
	"/v1/chat/completions":      {faultsAs[openai.ChatCompletion], faultsAs[openai.ChatCompletionChunk]},
	"/v1/completions":           {faultsAs[openai.Completion], faultsAs[openai.Completion]},
	"/v1/responses":             {faultsAs[responses.Response], faultsAs[responses.ResponseStreamEventUnion]},
	"/v1/messages":              {faultsAs[anthropic.Message], faultsAs[anthropic.MessageStreamEventUnion]},
	"/v1/messages/count_tokens": {whole: faultsAs[anthropic.MessageTokensCount]},
}

// checkKeys fails the test if an answer or an event does not fit its type. The SDKs themselves let that pass.
func checkKeys(t *testing.T, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent := &recorder{ResponseWriter: w}
		next.ServeHTTP(sent, r)
		check, found := checks[r.URL.Path]
		if !found || sent.failed {
			return
		}
		if !strings.HasPrefix(w.Header().Get("Content-Type"), "text/event-stream") {
			assert.Empty(t, check.whole(sent.body.Bytes()), "%s", &sent.body)
			return
		}
		for line := range bytes.Lines(sent.body.Bytes()) {
			if data, found := bytes.CutPrefix(line, []byte("data: ")); found && !bypassesTypes(data) {
				assert.Empty(t, check.event(data), "%s", data)
			}
		}
	})
}

// bypassesTypes reports whether the SDKs' stream readers handle an event themselves.
func bypassesTypes(data []byte) bool {
	var event struct {
		Type  string
		Error any
	}
	return bytes.HasPrefix(data, []byte("[DONE]")) || json.Unmarshal(data, &event) == nil && (event.Type == "ping" || event.Error != nil)
}

type recorder struct {
	http.ResponseWriter
	body   bytes.Buffer
	failed bool
}

func (r *recorder) WriteHeader(status int) {
	r.failed = status != http.StatusOK
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(data []byte) (int, error) {
	r.body.Write(data)
	return r.ResponseWriter.Write(data)
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func faultsAs[T any](data []byte) []string {
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return []string{err.Error()}
	}
	return faults("$", reflect.ValueOf(value))
}

// faults lists what is missing or has the wrong type in a value that an SDK has decoded.
func faults(path string, value reflect.Value) (found []string) {
	switch value.Kind() {
	case reflect.Slice:
		for i := range value.Len() {
			found = append(found, faults(fmt.Sprintf("%s[%d]", path, i), value.Index(i))...)
		}
	case reflect.Struct:
		asVariant := value.MethodByName("AsAny")
		if !asVariant.IsValid() {
			return fieldFaults(path, value)
		}
		variant := asVariant.Call(nil)[0]
		if variant.IsNil() {
			return []string{path + " is of an unknown kind"}
		}
		return faults(path, variant.Elem())
	}
	return found
}

// fieldFaults reads the struct's JSON field, in which the SDKs record what each key held.
func fieldFaults(path string, value reflect.Value) (found []string) {
	records := value.FieldByName("JSON")
	if !records.IsValid() {
		return nil
	}
	for field, content := range value.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		record := records.FieldByName(field.Name).Interface().(interface {
			Raw() string
			Valid() bool
		})
		_, constant := field.Tag.Lookup("default")
		required := constant || strings.Contains(string(field.Tag), "required")
		switch at := path + "." + name; {
		case record.Valid():
			found = append(found, faults(at, content)...)
		case record.Raw() == "" && required:
			found = append(found, at+" is missing")
		case record.Raw() != "" && record.Raw() != "null":
			found = append(found, at+" has the wrong type")
		}
	}
	return found
}

func TestTheCheckOfKeysFindsFaults(t *testing.T) {
	require.Equal(t, []string{"$.content_block.citations is missing", "$.index has the wrong type"},
		faultsAs[anthropic.MessageStreamEventUnion]([]byte(`{"type": "content_block_start", "index": {}, "content_block": {"type": "text", "text": ""}}`)))
	require.Equal(t, []string{"$.item.content[0].annotations is missing", "$.sequence_number is missing"},
		faultsAs[responses.ResponseStreamEventUnion]([]byte(`{"type": "response.output_item.done", "output_index": 0, "item":
			{"type": "message", "id": "a", "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": ""}]}}`)))
	require.Equal(t, []string{"$ is of an unknown kind"}, faultsAs[responses.ResponseStreamEventUnion]([]byte(`{"type": "response.made_up"}`)))
}
