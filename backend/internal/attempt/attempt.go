// Package attempt lets a conformance check stop at its first failure, however deep in its helpers that is.
package attempt

import "fmt"

type failure struct{ err error }

// Fail ends the enclosing [Run] with err.
func Fail(err error) { panic(failure{err}) }

// Run calls work, and returns the error that it gave to [Fail], or nil. Any other panic is an error too.
func Run(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		default:
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	work()
	return nil
}
