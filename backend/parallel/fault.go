package parallel

import (
	"errors"
	"io/fs"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/safetensors"
)

// sentinels survive the trip from one rank to another.
var sentinels = [...]error{ErrRankFailed, errors.ErrUnsupported, backend.ErrFault, safetensors.ErrTruncated, fs.ErrNotExist}

// A fault is an error in a form that can be sent.
type fault struct {
	Text    string
	Matches [len(sentinels)]bool
	Memory  *backend.MemoryError
	Driver  *backend.DriverError
}

func faultOf(err error) *fault {
	if err == nil {
		return nil
	}
	f := &fault{Text: err.Error()}
	for i, sentinel := range sentinels {
		f.Matches[i] = errors.Is(err, sentinel)
	}
	f.Memory, _ = errors.AsType[*backend.MemoryError](err)
	f.Driver, _ = errors.AsType[*backend.DriverError](err)
	return f
}

func (f *fault) Error() string { return f.Text }

func (f *fault) Unwrap() (causes []error) {
	for i, sentinel := range sentinels {
		if f.Matches[i] {
			causes = append(causes, sentinel)
		}
	}
	if f.Memory != nil {
		causes = append(causes, f.Memory)
	}
	if f.Driver != nil {
		causes = append(causes, f.Driver)
	}
	return causes
}
