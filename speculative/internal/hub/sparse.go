package hub

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// writeSparse makes a file of the given size, in which only start takes space.
func writeSparse(path string, start []byte, size int64) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := allowHoles(file); err != nil {
		return fmt.Errorf("cannot make %s a sparse file (%w)", path, err)
	}
	if _, err := file.Write(start); err != nil {
		return err
	}
	return file.Truncate(size)
}
