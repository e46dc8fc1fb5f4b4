package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// Write writes the tensors and metadata as one safetensors file, laid out as the
// reference implementation does. The bytes do not depend on the order of tensors.
// Nothing is written if a tensor is invalid.
func Write(w io.Writer, tensors []Tensor, metadata map[string]string) error {
	entries := make([]entry, len(tensors))
	data := make(map[string][]byte, len(tensors))
	for i, t := range tensors {
		_, taken := data[t.Name]
		if err := checkTensor(t, taken); err != nil {
			return err
		}
		entries[i] = entry{name: t.Name, dtype: t.DType, shape: t.Shape, end: int64(len(t.Data))}
		data[t.Name] = t.Data
	}
	err := writeFile(w, entries, metadata, func(e entry) error {
		_, err := w.Write(data[e.name])
		return err
	})
	if err != nil {
		return fault.Plain(err)
	}
	return nil
}

func checkTensor(t Tensor, nameTaken bool) error {
	size, err := byteSize(t.DType, t.Shape)
	switch {
	case err != nil:
	case size != int64(len(t.Data)):
		err = fmt.Errorf("%s of shape %v takes %d bytes, but Data has %d", t.DType, t.Shape, size, len(t.Data))
	case nameTaken:
		err = errors.New("the name is used twice")
	case t.Name == metadataKey:
		err = errors.New("the name is reserved")
	case !utf8.ValidString(t.Name):
		err = errors.New("the name is not valid UTF-8")
	default:
		return nil
	}
	return fault.In(err, "tensor %q", t.Name)
}

// writeFile sorts entries into storage order, writes the header, and has
// writeData write each tensor. Of the offsets only their difference is used, so
// they may say where the caller keeps the data.
func writeFile(w io.Writer, entries []entry, metadata map[string]string, writeData func(entry) error) error {
	slices.SortFunc(entries, func(a, b entry) int {
		byType := slices.Index(storageOrder[:], a.dtype) - slices.Index(storageOrder[:], b.dtype)
		return cmp.Or(byType, strings.Compare(a.name, b.name))
	})
	text, err := encodeHeader(entries, metadata)
	if err != nil {
		return err
	}
	if _, err := w.Write(text); err != nil {
		return err
	}
	for _, e := range entries {
		if err := writeData(e); err != nil {
			return err
		}
	}
	return nil
}

// encodeHeader returns all that precedes the data, padded to a multiple of 8 bytes.
func encodeHeader(entries []entry, metadata map[string]string) ([]byte, error) {
	var members []string
	if len(metadata) > 0 {
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(metadata)) {
			if !utf8.ValidString(key) || !utf8.ValidString(metadata[key]) {
				return nil, fmt.Errorf("metadata %q is not valid UTF-8", key)
			}
			pairs = append(pairs, quote(key)+":"+quote(metadata[key]))
		}
		members = append(members, quote(metadataKey)+":{"+strings.Join(pairs, ",")+"}")
	}
	var offset int64
	for _, e := range entries {
		shape, _ := json.Marshal(append([]int{}, e.shape...)) // a scalar's is [], not null
		end := offset + e.end - e.begin
		members = append(members, fmt.Sprintf(`%s:{"dtype":"%s","shape":%s,"data_offsets":[%d,%d]}`,
			quote(e.name), e.dtype, shape, offset, end))
		offset = end
	}
	text := "{" + strings.Join(members, ",") + "}"
	text += strings.Repeat(" ", (8-len(text)%8)%8)
	if len(text) > maxHeaderBytes {
		return nil, fmt.Errorf("the header is too large at %d bytes, and the limit is %d", len(text), maxHeaderBytes)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}

// quote escapes only what JSON requires, as the reference writer does.
// encoding/json escapes more, which would change the file's checksum.
func quote(s string) string { return pyjson.Quote(s, false) }
