//go:build !linux || !amd64

package standin

import "errors"

func bind(string, map[string]any) error { return errors.New("the stand-in needs linux/amd64") }
