package speculative

import "context"

// A requestContext is cancelled with a round's context, and also carries the values of a request's.
type requestContext struct {
	context.Context
	values context.Context
}

func (c requestContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func (g *Generation) within(round context.Context) context.Context {
	return requestContext{round, g.values}
}
