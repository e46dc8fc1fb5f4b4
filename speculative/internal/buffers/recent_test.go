package buffers

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// roomFor8 is a limit for items of one byte. A share is then two of them.
const roomFor8 = 8 * (itemBytes + 1)

// kept returns the ids among these that a tenant can still find.
func kept(r *Recent, owner, ids string) (found string) {
	for _, id := range ids {
		if text, ok := r.Find(owner, string(id)); ok {
			found += text
		}
	}
	return found
}

func add(r *Recent, owner, ids string) {
	for _, id := range ids {
		r.Add(owner, string(id), string(id), roomFor8)
	}
}

func TestTheItemsThatHaveGoneUnusedLongestAreForgotten(t *testing.T) {
	var alone, shared Recent
	add(&alone, "", "abcdefgh")
	require.Equal(t, "a", kept(&alone, "", "a"))
	add(&alone, "", "ij")
	require.Equal(t, "adefghij", kept(&alone, "", "abcdefghij"))

	for _, owner := range "pqrs" {
		add(&shared, string(owner), "ab")
	}
	require.Equal(t, "a", kept(&shared, "p", "a"))
	add(&shared, "t", "ab")
	require.Equal(t, []string{"a", "b", "ab"}, []string{kept(&shared, "p", "ab"), kept(&shared, "q", "ab"), kept(&shared, "r", "ab")})
}

func TestATenantWithMoreThanItsShareLosesItemsFirst(t *testing.T) {
	var r Recent
	add(&r, "quiet", "ab")
	add(&r, "busy", "abcdefghijklmnop")
	add(&r, "new", "ab")
	require.Equal(t, []string{"ab", "mnop", "ab"}, []string{kept(&r, "quiet", "abp"), kept(&r, "busy", "abcdefghijklmnop"), kept(&r, "new", "ab")})
}

func TestAnItemLargerThanAShareDisplacesNothing(t *testing.T) {
	var r Recent
	add(&r, "", "abcdefgh")
	r.Add("other", "large", string(make([]byte, roomFor8/2)), roomFor8)
	require.Equal(t, "abcdefgh", kept(&r, "", "abcdefgh"))
}

func TestTenantsThatHoldNothingAreForgotten(t *testing.T) {
	var r Recent
	var clients sync.WaitGroup
	for i := range 100 {
		clients.Go(func() {
			add(&r, fmt.Sprint(i), "abc")
			kept(&r, fmt.Sprint(i), "abc")
		})
	}
	clients.Wait()
	require.EqualValues(t, roomFor8, r.Bytes())
	require.LessOrEqual(t, len(r.tenants), 8)
	require.LessOrEqual(t, len(r.large), 2)
}
