package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// A folder holds images, and compresses those whose names end in .gz.
type folder struct {
	dir       string
	checkOnly bool
}

// put leaves a file alone if its contents are right, since gzip's output changes with Go's version.
func (f folder) put(name string, contents []byte) error {
	path := filepath.Join(f.dir, name)
	present, err := readUnpacked(path)
	switch {
	case err == nil && bytes.Equal(present, contents):
		return nil
	case !f.checkOnly:
		return writePacked(path, contents)
	case err != nil:
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return fmt.Errorf("%s does not match the source; run go generate", path)
}

func readUnpacked(path string) ([]byte, error) {
	contents, err := os.ReadFile(path)
	if err != nil || filepath.Ext(path) != ".gz" {
		return contents, err
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(contents))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unpacker)
}

func writePacked(path string, contents []byte) error {
	if filepath.Ext(path) == ".gz" {
		var packed bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // which is a valid level
		_, err := packer.Write(contents)
		if err := errors.Join(err, packer.Close()); err != nil {
			return err
		}
		contents = packed.Bytes()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, contents, 0o644)
}
