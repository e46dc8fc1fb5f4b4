package serving_test

import (
	"context"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// A listener notes the longest that it has waited for a flush.
type listener struct {
	*httptest.ResponseRecorder
	last    time.Time
	longest time.Duration
}

func (l *listener) Flush() { l.last, l.longest = time.Now(), max(l.longest, time.Since(l.last)) }

func (s *site) listen(a api, fields ...string) *listener {
	l := &listener{ResponseRecorder: httptest.NewRecorder(), last: time.Now()}
	s.ServeHTTP(l, a.request("Hello", append(fields, `"stream": true`)...))
	return l
}

func TestAStreamIsKeptAliveDuringItsPromptAndInTheQueue(t *testing.T) {
	for _, a := range apis {
		synctest.Test(t, func(t *testing.T) {
			m := scripted.New(t)
			release, s := m.Hold(), newSite(t, m, engine.Limits{MaxRunning: 1}, openai.Options{})
			var running, queued *listener
			var both sync.WaitGroup
			both.Go(func() { running = s.listen(a) })
			synctest.Wait()
			both.Go(func() { queued = s.listen(a) })
			time.Sleep(65 * time.Second)
			assert.Equal(t, 1, s.engine.Metrics().Queued)
			release()
			both.Wait()
			unasked := strings.Count(s.listen(a).Body.String(), a.keepAlive)
			for _, l := range []*listener{running, queued} {
				require.Equal(t, 10*time.Second, l.longest, a.path)
				require.Equal(t, 6+unasked, strings.Count(l.Body.String(), a.keepAlive), a.path)
			}
			require.Equal(t, 3, s.engine.Metrics().Finished)
		})
	}
}

func TestAStreamIsKeptAliveOnlyWhileItsOutputIsHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := scripted.New(t)
		m.BeforePass = func(context.Context) { time.Sleep(3 * time.Second) }
		s := newSite(t, m, engine.Limits{}, openai.Options{})
		shown := s.listen(chats, `"no_draft": true`)
		require.NotContains(t, shown.Body.String(), chats.keepAlive)
		hidden := s.listen(chats, `"no_draft": true, "include_reasoning": false`)
		require.Equal(t, 10*time.Second, hidden.longest)
		require.Equal(t, 3, strings.Count(hidden.Body.String(), chats.keepAlive), "the reasoning takes twelve passes")
	})
}
