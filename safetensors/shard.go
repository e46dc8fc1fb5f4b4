package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/internal/fault"
)

// A shard is one mapped file. It stays open so that check sees the file that is
// mapped, even after another has been renamed over it.
type shard struct {
	*header
	path   string
	file   *os.File
	mapped []byte
}

func openShard(path string) (_ *shard, err error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			err = fault.In(err, "%s", path)
		}
	}()
	h, err := readHeader(file, size)
	if err != nil {
		return nil, err
	}
	if size > math.MaxInt {
		return nil, fmt.Errorf("%d bytes are too many to map on this platform", size)
	}
	mapped, err := mapFile(file, int(size))
	if err != nil {
		return nil, fmt.Errorf("the file cannot be mapped into memory (%w)", err)
	}
	return &shard{header: h, path: path, file: file, mapped: mapped}, nil
}

// openRegular looks before it opens, because opening a named pipe blocks.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fault.Plain(err)
	}
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

func (s *shard) tensor(e *entry) Tensor {
	begin, end := s.dataStart+e.begin, s.dataStart+e.end
	return Tensor{Name: e.name, DType: e.dtype, Shape: slices.Clone(e.shape), Data: s.mapped[begin:end:end]}
}

func (s *shard) check() error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < int64(len(s.mapped)) {
		return fault.Errorf(ErrTruncated, "%s was cut short while in use (expected %d bytes, found %d)", s.path, len(s.mapped), info.Size())
	}
	return nil
}

// pages returns the pages of the map that hold data, or nil if data is not
// part of the map.
func (s *shard) pages(data []byte) []byte {
	// An address below the map wraps around to a huge offset.
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(data))) - uintptr(unsafe.Pointer(unsafe.SliceData(s.mapped)))
	if len(data) == 0 || offset >= uintptr(len(s.mapped)) {
		return nil
	}
	begin := int(offset)
	return s.mapped[begin-begin%os.Getpagesize() : begin+len(data)]
}

func (s *shard) close() error {
	return errors.Join(unmapFile(s.mapped), s.file.Close())
}
