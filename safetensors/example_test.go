package safetensors_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/eaglet/eaglet/safetensors"
)

func Example() {
	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		log.Fatal(err)
	}
	w, err := safetensors.NewFolderWriter(dir, safetensors.FolderOptions{})
	if err != nil {
		log.Fatal(err)
	}
	written := safetensors.Tensor{Name: "codes", DType: safetensors.U8, Shape: []int{2, 3}, Data: []byte{1, 2, 3, 4, 5, 6}}
	if err := errors.Join(w.Add(written), w.Commit(), w.Close()); err != nil {
		log.Fatal(err)
	}

	checkpoint, err := safetensors.Open(dir)
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range checkpoint.Names() {
		t, _ := checkpoint.Tensor(name)
		fmt.Printf("%s %s %d %d\n", t.Name, t.DType, t.Shape, t.Data) // Data must not be read after Close
	}
	if err := errors.Join(checkpoint.Close(), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	// Output: codes U8 [2 3] [1 2 3 4 5 6]
}
