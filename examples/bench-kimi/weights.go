package main

import (
	"errors"
	"os"

	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/safetensors"
)

// codeBytes is far more than a processor's caches hold.
const codeBytes = 1 << 30

// mappedStock lies in a mapped file, as a checkpoint's matrices do.
func mappedStock() (stock *madeup.Stock, remove func() error, err error) {
	stock = madeup.NewStock(codeBytes, 0)
	var tensors []safetensors.Tensor
	for name, block := range stock.Blocks {
		tensors = append(tensors, safetensors.Tensor{Name: name, DType: safetensors.U8, Shape: []int{len(block)}, Data: block})
	}
	file, err := os.CreateTemp("", "bench-kimi-*.safetensors")
	if err != nil {
		return nil, nil, err
	}
	var mapped *safetensors.Checkpoint
	if err = errors.Join(safetensors.Write(file, tensors, nil), file.Sync(), file.Close()); err == nil {
		mapped, err = safetensors.Open(file.Name())
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.Remove(file.Name()))
	}
	for name := range stock.Blocks {
		t, _ := mapped.Tensor(name)
		stock.Blocks[name] = t.Data
	}
	return stock, func() error { return errors.Join(mapped.Close(), os.Remove(file.Name())) }, nil
}
