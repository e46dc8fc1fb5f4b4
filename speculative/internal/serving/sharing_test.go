package serving_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/buffers"
	"github.com/eaglet/eaglet/speculative/openai"
)

func padding(bytes int) string { return `"padding": "` + strings.Repeat("a", bytes) + `"` }

func TestAnEnginesHandlersShareItsBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, opts, large := scripted.New(t), openai.Options{MaxBufferBytes: 1 << 20}, padding(450_000)
		release, s := m.Hold(), newSite(t, m, engine.Limits{}, opts)
		var waiting sync.WaitGroup
		for _, a := range []api{chats, messages} {
			waiting.Go(func() { assert.Equal(t, http.StatusOK, s.send(a.request("Hello", large)).Code) })
		}
		synctest.Wait()
		other := newSite(t, scripted.New(t), engine.Limits{}, opts)
		for _, a := range apis {
			assert.Equal(t, http.StatusTooManyRequests, s.send(a.request("Hello", large)).Code, a.path)
			assert.Equal(t, http.StatusOK, other.send(a.request("Hello", large)).Code, "another engine has its own")
		}
		release()
		waiting.Wait()
		require.Zero(t, buffers.Of(s.engine).Used.Load())
	})
}

func TestRecentAnswersCountAgainstTheBuffers(t *testing.T) {
	const limit = 1 << 20
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{MaxBufferBytes: limit})
	pool, large := buffers.Of(s.engine), padding(450_000)
	keep := func(count int, limit int64) {
		for i := range count {
			pool.Recent.Add("", fmt.Sprint(count, i), strings.Repeat("a", 50_000), limit)
		}
	}
	pool.Used.Add(limit / 2) // as if by a request that waits
	require.Equal(t, http.StatusOK, s.send(responses.request("Hello", large)).Code)
	require.NotZero(t, pool.Recent.Bytes())
	keep(5, limit/4)
	for _, a := range apis {
		require.Equal(t, http.StatusTooManyRequests, s.send(a.request("Hello", large)).Code, a.path)
	}
	pool.Used.Add(-limit / 2)
	keep(40, 4*limit) // as if by a handler with larger buffers
	require.Equal(t, http.StatusOK, s.send(chats.request("Hello", large)).Code)
}

func TestAnEnginesHandlersShareItsLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, large := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{}), padding(1<<20)
		leave, err := buffers.Of(s.engine).Enter(t.Context(), len(large))
		require.NoError(t, err)
		var waiting sync.WaitGroup
		for _, a := range apis {
			waiting.Go(func() { assert.Equal(t, http.StatusOK, s.send(a.request("Hello", large)).Code) })
			assert.Equal(t, http.StatusOK, s.send(a.request("Hello")).Code)
		}
		synctest.Wait()
		assert.Equal(t, len(apis), s.engine.Metrics().Finished, "only the small requests have run")
		leave()
		waiting.Wait()
	})
}

func TestAPredictionCountsAgainstTheBuffers(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{MaxBufferBytes: 1 << 20})
	for _, a := range apis {
		require.Equal(t, http.StatusOK, s.send(a.request("Hello", padding(100_000))).Code)
		require.Contains(t, s.send(a.request("Hello", `"prediction": "`+strings.Repeat("a", 100_000)+`"`)).Body.String(), "bytes of buffers", a.path)
	}
}

// A client has pairs of header names and values.
type client struct {
	headers     []string
	user, other string
}

func (c client) reuses(t *testing.T, s *site, a api) bool {
	fields := []string{strings.Replace(a.user, "TEXT", c.user, 1)}
	if c.other != "" {
		fields = append(fields, c.other)
	}
	r := a.request("Hello", fields...)
	for i := 0; i < len(c.headers); i += 2 {
		r.Header.Set(c.headers[i], c.headers[i+1])
	}
	return s.logged(t, r)["reused_tokens"].(float64) > 0
}

func TestAClientReusesItsOwnPrefixThroughEveryAPI(t *testing.T) {
	const bearer, key = "Authorization", "X-Api-Key"
	m := scripted.New(t)
	m.PrefixReuse = true
	for _, first := range apis {
		s := newSite(t, m, engine.Limits{}, openai.Options{})
		for _, c := range []client{
			{}, {user: "k"}, {user: "j"}, {other: `"cache_salt": "k"`}, {other: `"extra_key": "k"`}, {other: `"safety_identifier": "k"`},
			{headers: []string{bearer, "Bearer k"}}, {headers: []string{bearer, "Bearer k"}, user: "k"}, {headers: []string{bearer, "Bearer j"}},
			{headers: []string{bearer, "Basic k"}}, {headers: []string{bearer, "k"}}, {headers: []string{"Api-Key", "k"}},
			{headers: []string{bearer, "Bearer j", key, "k"}}, {headers: []string{bearer, "Bearer k", key, "j"}}, {headers: []string{bearer, "Basic k", key, "k"}},
		} {
			require.False(t, c.reuses(t, s, first), "%+v", c)
			for _, a := range apis {
				require.True(t, c.reuses(t, s, a), "%+v through %s after %s", c, a.path, first.path)
			}
		}
		require.True(t, client{headers: []string{key, "k"}}.reuses(t, s, messages), "Anthropic's header is a bearer token there")
		require.True(t, client{headers: []string{key, "k", bearer, "Bearer k"}}.reuses(t, s, messages))
		require.False(t, client{headers: []string{key, "k"}}.reuses(t, s, chats), "but it is not elsewhere")
		require.False(t, client{headers: []string{key, "i"}}.reuses(t, s, messages))
	}
}
