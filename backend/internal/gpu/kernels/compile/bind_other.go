//go:build !linux || !(amd64 || arm64)

package main

import "errors"

func bind(string, map[string]any) error { return errors.New("NVRTC needs Linux on amd64 or arm64") }
