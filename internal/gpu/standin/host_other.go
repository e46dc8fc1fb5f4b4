//go:build !linux || !amd64

package standin

import "errors"

var errPlatform = errors.New("the stand-in needs linux/amd64")

func bind(string, map[string]any) error { return errPlatform }

func lockFile(string) (unlock func(), err error) { return nil, errPlatform }
