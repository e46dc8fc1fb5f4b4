package backendtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/cpu"
)

// ownSwiGLU replaces one operation. It embeds the concrete type, since the
// interface would hide that the CPU is also a backend.Recurrent.
type ownSwiGLU struct{ *cpu.Backend }

func (b ownSwiGLU) SwiGLU(dst, gate, up backend.Tensor) {
	if !dst.InBounds() || gate.Rows != dst.Rows || up.Rows != dst.Rows || gate.Cols != dst.Cols || up.Cols != dst.Cols {
		b.Fail(errors.New("in SwiGLU, the shapes differ"))
		return
	}
	gates, ups := make([]float32, dst.Rows*dst.Cols), make([]float32, dst.Rows*dst.Cols)
	// Read clears the fault that it returns, so that goes back for the caller's Sync.
	b.Fail(b.Read(context.Background(), gate, gates))
	b.Fail(b.Read(context.Background(), up, ups))
	for i, g := range gates {
		ups[i] *= float32(float64(g) / (1 + math.Exp(-float64(g))))
	}
	b.Write(dst, ups)
}

// A wrapper needs only the parts of the check that concern what it replaces.
func ExampleCheck() {
	inner, err := cpu.New(cpu.Options{})
	if err != nil {
		log.Fatal(err)
	}
	b := ownSwiGLU{inner}
	fmt.Println(backendtest.Check(context.Background(), b, backendtest.Options{
		Only:   "SwiGLU",
		Report: func(part string, err error) { fmt.Println(part, err) },
	}), b.Close())
	// Output:
	// SwiGLU/separate <nil>
	// SwiGLU/in place <nil>
	// misuse/SwiGLU <nil>
	// <nil> <nil>
}
