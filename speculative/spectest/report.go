package spectest

import (
	"context"
	"errors"
	"fmt"
)

// A report collects the faults of a check's parts.
type report struct {
	ctx    context.Context
	faults []error
}

// run runs one part unless the check is cancelled, and reports whether it passed.
// A panic is a fault like any other.
func (r *report) run(name string, part func() error) (passed bool) {
	defer func() {
		if cause := recover(); cause != nil {
			r.faults = append(r.faults, fmt.Errorf("%s: panic: %v", name, cause))
		}
	}()
	if r.ctx.Err() != nil {
		return false
	}
	err := part()
	if err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", name, err))
	}
	return err == nil
}

func (r *report) err() error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	return errors.Join(r.faults...)
}
