package checkpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/safetensors"
)

// notFiniteBits are those that NaN and the infinities have set, within a value's top 16.
var notFiniteBits = map[safetensors.DType]uint16{
	safetensors.F32: 0x7f80, safetensors.BF16: 0x7f80, safetensors.F16: 0x7c00, safetensors.F8E4M3: 0x7f, safetensors.F8E8M0: 0xff,
}

// FindNotFinite reads every tensor in use, and returns the name of the first that
// holds NaN or an infinity, or "".
func (w *Weights) FindNotFinite(ctx context.Context) (name string, err error) {
	if err := w.files.Check(); err != nil {
		return "", err
	}
	if fault := guard.Run(func() { name, err = w.firstNotFinite(ctx) }); fault != nil {
		return "", cmp.Or(w.files.Check(), fault)
	}
	return name, err
}

func (w *Weights) firstNotFinite(ctx context.Context) (string, error) {
	for _, name := range w.files.Names() {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		t, _ := w.files.Tensor(name)
		if t.DType == safetensors.U8 && (strings.HasSuffix(name, "_scale") || strings.HasSuffix(name, "_scales")) {
			t.DType = safetensors.F8E8M0
		}
		if mask, isFloat := notFiniteBits[t.DType]; isFloat && w.used[name] && anyWithBits(t.Data, t.DType.Bits()/8, mask) {
			return name, nil
		}
	}
	return "", nil
}

func anyWithBits(data []byte, size int, mask uint16) bool {
	if size == 1 {
		return slices.ContainsFunc(data, func(code byte) bool { return uint16(code)&mask == mask })
	}
	for top := size - 2; top+2 <= len(data); top += size {
		if binary.LittleEndian.Uint16(data[top:])&mask == mask {
			return true
		}
	}
	return false
}
