package parallel

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// waitInProcess starts a Receive, and gives it time to pass from spinning to sleeping.
func waitInProcess(t *testing.T, c Collective, from int) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := c.Receive(t.Context(), from)
		result <- err
	}()
	time.Sleep(20 * spinLimit)
	return result
}

func TestInProcessAbortEndsWaitsOnBothSides(t *testing.T) {
	ranks := InProcess(3)
	own, other := waitInProcess(t, ranks[0], 2), waitInProcess(t, ranks[1], 0)
	ranks[0].Abort()
	require.ErrorIs(t, <-own, errLeft)
	require.ErrorIs(t, <-other, errLeft)

	require.NoError(t, ranks[1].Send(2, []byte("still here")))
	message, err := ranks[2].Receive(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, "still here", string(message))
}

func TestInProcessLeavingDeliversWhatWasSentAndFailsLaterCalls(t *testing.T) {
	for name, leave := range map[string]func(Collective){
		"Abort": Collective.Abort,
		"Close": func(c Collective) { require.NoError(t, c.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			ranks := InProcess(2)
			require.NoError(t, ranks[1].Send(0, []byte("unread")))
			require.NoError(t, ranks[0].Send(1, []byte("last words")))
			leave(ranks[0])
			leave(ranks[0])
			require.NoError(t, ranks[0].Close())

			require.ErrorIs(t, ranks[0].Send(1, nil), errLeft)
			_, err := ranks[0].Receive(t.Context(), 1)
			require.ErrorIs(t, err, errLeft)

			message, err := ranks[1].Receive(t.Context(), 0)
			require.NoError(t, err)
			require.Equal(t, "last words", string(message))
			_, err = ranks[1].Receive(t.Context(), 0)
			require.ErrorIs(t, err, errLeft)
		})
	}
}

func TestInProcessMessageIsNotLostToTheCloseBehindIt(t *testing.T) {
	for i := range 300 {
		ranks, sent := InProcess(2), make(chan error, 1)
		go func() {
			time.Sleep(time.Duration(i%3) * spinLimit)
			sent <- ranks[0].Send(1, []byte{byte(i)})
			ranks[0].Abort()
		}()
		message, err := ranks[1].Receive(t.Context(), 0)
		require.NoError(t, err)
		require.Equal(t, []byte{byte(i)}, message)
		require.NoError(t, <-sent)
	}
}

func TestInProcessAbortEndsRunningTraffic(t *testing.T) {
	ranks, results := InProcess(2), make(chan error)
	for rank, c := range ranks {
		go func() {
			var err error
			for err == nil {
				if err = c.Send(1-rank, make([]byte, 64)); err == nil {
					_, err = c.Receive(context.WithoutCancel(t.Context()), 1-rank)
				}
			}
			results <- err
		}()
	}
	time.Sleep(20 * spinLimit)
	go ranks[0].Abort()
	ranks[0].Abort()
	require.ErrorIs(t, <-results, errLeft)
	require.ErrorIs(t, <-results, errLeft)
}

func TestInProcessWithoutRanksIsEmpty(t *testing.T) {
	require.Empty(t, InProcess(0))
	require.Empty(t, InProcess(-1))
}
