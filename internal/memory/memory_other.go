//go:build !linux && !darwin && !windows

package memory

func available() (int64, bool) { return 0, false }
