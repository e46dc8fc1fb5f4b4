package speculative

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExpNonPositive(t *testing.T) {
	worst := 0.0
	for x := 0.0; x > -700; x -= 0.00173 {
		worst = max(worst, math.Abs(expNonPositive(x)/math.Exp(x)-1))
	}
	assert.Less(t, worst, 1e-12)
	assert.Equal(t, 1.0, expNonPositive(0))
	assert.Zero(t, expNonPositive(math.Inf(-1)))
}
