package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGPUIsNotComparedWithTheHostsMemory(t *testing.T) {
	r := &report{passes: &passes{weightBytes: 2e9}}
	require.Equal(t, "plain decoding reads weights at 200.0 GB/s\n", r.memoryLine(figures{decode: 100}))
}
