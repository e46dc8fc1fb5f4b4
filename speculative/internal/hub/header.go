package hub

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/eaglet/eaglet/internal/fault"
)

// A safetensors file starts with the length of its JSON header, which the format limits.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000
)

// readHeader returns all that precedes the tensors in a safetensors file of the
// given size. extend appends the file's next bytes, until the buffer has end of them.
func readHeader(size int64, extend func(start *bytes.Buffer, end int64) error) ([]byte, error) {
	if size < lengthBytes {
		return nil, fmt.Errorf("%d bytes are too few for a safetensors file", size)
	}
	var start bytes.Buffer
	if err := extend(&start, lengthBytes); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start.Bytes())
	switch {
	case length == 0 || length > maxHeaderBytes:
		return nil, fmt.Errorf("this is not a safetensors file, since it starts with %q, which means a header of %d bytes", start.Bytes(), length)
	case int64(length) > size-lengthBytes:
		return nil, fmt.Errorf("a header of %d bytes does not fit in a file of %d", length, size)
	}
	err := extend(&start, lengthBytes+int64(length))
	return start.Bytes(), err
}

func localHeader(path string) (header []byte, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	header, err = readHeader(info.Size(), func(start *bytes.Buffer, end int64) error {
		_, err := io.CopyN(start, file, end-int64(start.Len()))
		return err
	})
	if err != nil {
		return nil, 0, fault.In(err, "%s", path)
	}
	return header, info.Size(), nil
}
