// Package operand finds the operands of an operation in its struct, so that no code that carries
// or checks operations needs to know any one of them.
package operand

import (
	"errors"
	"reflect"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
)

// An Operand is one field of an operation.
type Operand struct {
	// Value points to a backend.Tensor, Weight, Rotary, Experts or CacheLayer, or to an int, float32 or bool.
	Value any
	Tags
}

// Tags are those of a field, and of the structs around it. Package op says what they mean.
type Tags struct{ Written, Optional, Stacked, Sparse bool }

func (t Tags) with(tag string) Tags {
	return Tags{t.Written || tag == "dst", t.Optional || tag == "optional", t.Stacked || tag == "stacked", t.Sparse || tag == "sparse"}
}

// A Copy is an operation whose operands can be replaced.
type Copy struct {
	// Operands are in the order of their declaration.
	Operands []Operand
	value    reflect.Value
}

// CopyOf returns an error if o is not a struct of exported operands, and structs of those.
func CopyOf(o any) (Copy, error) {
	c := Copy{make([]Operand, 0, 8), reflect.New(reflect.TypeOf(o)).Elem()}
	if c.value.Set(reflect.ValueOf(o)); !c.add(c.value, Tags{}) {
		return c, fault.Errorf(errors.ErrUnsupported, "%T has a field that is no operand", o)
	}
	return c, nil
}

func (c *Copy) add(v reflect.Value, tags Tags) bool {
	if !v.CanSet() {
		return false
	}
	switch pointer := v.Addr().Interface(); pointer.(type) {
	case *backend.Tensor, *backend.Weight, *backend.Rotary, *backend.Experts, *backend.CacheLayer, *int, *float32, *bool:
		c.Operands = append(c.Operands, Operand{pointer, tags})
		return true
	}
	ok := v.Kind() == reflect.Struct
	for i := 0; ok && i < v.NumField(); i++ {
		ok = c.add(v.Field(i), tags.with(v.Type().Field(i).Tag.Get("op")))
	}
	return ok
}

// Op returns the operation with its present operands.
func (c Copy) Op() any { return c.value.Interface() }

// All returns those of an operation's operands that have type T.
func All[T any](c Copy) (all []*T) {
	for _, o := range c.Operands {
		if value, ok := o.Value.(*T); ok {
			all = append(all, value)
		}
	}
	return all
}

// A Tensor is an operand of that type.
type Tensor struct {
	*backend.Tensor
	Tags
}

// Tensors returns the operation's tensors, in order.
func (c Copy) Tensors() (tensors []Tensor) {
	for _, o := range c.Operands {
		if t, ok := o.Value.(*backend.Tensor); ok {
			tensors = append(tensors, Tensor{t, o.Tags})
		}
	}
	return tensors
}
