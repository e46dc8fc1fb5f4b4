package checkpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"runtime/debug"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/safetensors"
)

// exponentBits masks the exponent within a value's top 16 bits. NaN and the
// infinities have all of them set.
var exponentBits = map[safetensors.DType]uint16{safetensors.F32: 0x7f80, safetensors.BF16: 0x7f80, safetensors.F16: 0x7c00}

// FindNotFinite reads every tensor in use, and returns the name of the first that
// holds NaN or an infinity, or "".
func (w *Weights) FindNotFinite(ctx context.Context) (name string, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = cmp.Or(w.files.Check(), fmt.Errorf("%w: %v", backend.ErrFault, cause))
		}
	}()
	for _, name := range w.files.Names() {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		t, _ := w.files.Tensor(name)
		if mask, isFloat := exponentBits[t.DType]; isFloat && w.used[name] && anyWithBits(t.Data, t.DType.Bits()/8, mask) {
			return name, nil
		}
	}
	return "", nil
}

func anyWithBits(data []byte, size int, mask uint16) bool {
	for top := size - 2; top+2 <= len(data); top += size {
		if binary.LittleEndian.Uint16(data[top:])&mask == mask {
			return true
		}
	}
	return false
}
