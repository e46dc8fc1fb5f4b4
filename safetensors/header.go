package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/fault"
)

const (
	lengthBytes    = 8 // a file starts with the length of its JSON header
	maxHeaderBytes = 100_000_000
	metadataKey    = "__metadata__"
	lfsPointer     = "version https://git-lfs"
)

var errLFSPointer = errors.New("the file is a git-LFS pointer, not the data it stands for; " +
	"install git-lfs and run `git lfs pull` in the repository")

// An entry describes one tensor. Its offsets count from the end of the header.
type entry struct {
	name       string
	dtype      DType
	shape      []int
	begin, end int64
}

type header struct {
	entries   []entry // in order of offset
	metadata  map[string]string
	dataStart int64
}

// readHeader reads the header of a file of the given size, and checks that its
// tensors tile the rest of the file.
func readHeader(file io.ReaderAt, size int64) (*header, error) {
	text, err := readHeaderText(file, size)
	if err != nil {
		return nil, err
	}
	h, err := parseHeader(text)
	if err != nil {
		return nil, err
	}
	dataBytes, err := checkTiling(h.entries)
	if err != nil {
		return nil, err
	}
	// Unsigned, because the offsets may be as large as an int64 holds.
	switch want := uint64(h.dataStart) + uint64(dataBytes); {
	case uint64(size) < want:
		return nil, fmt.Errorf("%w (expected %d bytes, found %d)", ErrTruncated, want, size)
	case uint64(size) > want:
		return nil, fmt.Errorf("bytes follow the last tensor (expected %d bytes, found %d)", want, size)
	}
	return h, nil
}

func readHeaderText(file io.ReaderAt, size int64) ([]byte, error) {
	if size == 0 {
		return nil, fmt.Errorf("%w (it is empty)", ErrTruncated)
	}
	if size < lengthBytes {
		return nil, fmt.Errorf("%w (expected at least %d bytes, found %d)", ErrTruncated, lengthBytes, size)
	}
	start := make([]byte, min(size, int64(len(lfsPointer))))
	if _, err := file.ReadAt(start, 0); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start)
	switch {
	case length > maxHeaderBytes:
		return nil, explainForeignFile(start, length)
	case length == 0:
		return nil, errors.New("the header is empty")
	case int64(length) > size-lengthBytes:
		return nil, fmt.Errorf("%w (expected %d bytes for the header alone, found %d)", ErrTruncated, lengthBytes+length, size)
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, lengthBytes); err != nil {
		return nil, err
	}
	return text, nil
}

// explainForeignFile names the likely reason for an absurd header length: the
// file's first bytes belong to some other format.
func explainForeignFile(start []byte, length uint64) error {
	switch {
	case bytes.HasPrefix(start, []byte(lfsPointer)):
		return errLFSPointer
	case bytes.HasPrefix(start, []byte("GGUF")):
		return errors.New("the file is in the GGUF format, not safetensors")
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return errors.New("the file is a zip archive, such as a PyTorch pickle, not safetensors")
	}
	return fmt.Errorf("the header is too large at %d bytes, and the limit is %d; is this a safetensors file?", length, maxHeaderBytes)
}

// parseHeader decodes key by key, since decoding into a map would hide a name
// that is given two meanings.
func parseHeader(text []byte) (*header, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("the header is not valid UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return nil, errors.New("the header is not a JSON object")
	}
	h := &header{dataStart: lengthBytes + int64(len(text))}
	position := map[string]int{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, fmt.Errorf("the header is not valid JSON (%w)", err)
		}
		name, _ := token.(string) // the decoder accepts nothing else as a key
		if name == metadataKey {
			if err := decoder.Decode(&h.metadata); err != nil {
				return nil, fmt.Errorf("%s is not a map of strings (%w)", metadataKey, err)
			}
			continue
		}
		e, err := decodeEntry(decoder, name)
		if err != nil {
			return nil, fault.In(err, "tensor %q", name)
		}
		if i, seen := position[name]; !seen {
			position[name] = len(h.entries)
			h.entries = append(h.entries, e)
		} else if first := h.entries[i]; first.dtype != e.dtype || first.begin != e.begin || !slices.Equal(first.shape, e.shape) {
			return nil, fmt.Errorf("tensor %q is described twice, differently", name)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return nil, errors.New("the header is not valid JSON, since the object is not closed")
	}
	if _, err := decoder.Token(); err != io.EOF {
		return nil, errors.New("the header is not valid JSON, since text follows the object")
	}
	slices.SortStableFunc(h.entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end))
	})
	return h, nil
}

func decodeEntry(decoder *json.Decoder, name string) (entry, error) {
	var fields struct {
		DType   DType   `json:"dtype"`
		Shape   []int   `json:"shape"`
		Offsets []int64 `json:"data_offsets"`
	}
	if err := decoder.Decode(&fields); err != nil {
		return entry{}, fmt.Errorf("the entry is malformed (%w)", err)
	}
	if fields.Shape == nil {
		return entry{}, errors.New("shape is missing")
	}
	size, err := byteSize(fields.DType, fields.Shape)
	if err != nil {
		return entry{}, err
	}
	offsets := fields.Offsets
	if len(offsets) != 2 || offsets[0] < 0 || offsets[1] < offsets[0] {
		return entry{}, fmt.Errorf("data_offsets %v is not a range", offsets)
	}
	if got := offsets[1] - offsets[0]; got != size {
		return entry{}, fmt.Errorf("%s of shape %v takes %d bytes, but data_offsets give it %d", fields.DType, fields.Shape, size, got)
	}
	return entry{name: name, dtype: fields.DType, shape: fields.Shape, begin: offsets[0], end: offsets[1]}, nil
}

// checkTiling returns the number of bytes that the sorted entries cover.
func checkTiling(entries []entry) (int64, error) {
	var end int64
	for i, e := range entries {
		if e.begin > end {
			return 0, fmt.Errorf("hole of %d bytes before tensor %q", e.begin-end, e.name)
		}
		if e.begin < end {
			return 0, fmt.Errorf("tensor %q overlaps tensor %q", e.name, entries[i-1].name)
		}
		end = e.end
	}
	return end, nil
}
