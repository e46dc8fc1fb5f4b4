//go:build !linux

package standin

import "errors"

func lockFile(string) (unlock func(), err error) {
	return nil, errors.New("the stand-in is built only on Linux")
}
