package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
)

func answerFrom(t *testing.T, status int, body string) (speculative.Stats, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}))
	defer server.Close()
	s := &peerServer{name: "peer", url: server.URL}
	return s.answer(t.Context(), make([]int, 10), newRequest(0, ""), true)
}

func TestEachPeersTimingsAreRead(t *testing.T) {
	const timings = `"prompt_n": 3, "prompt_ms": 1.5, "predicted_n": 9, "predicted_ms": 20, "draft_n": 7, "draft_n_accepted": 5`
	for p, body := range map[*peer]string{
		llama: `{"timings": {"cache_n": 7, ` + timings + `}}`,
		ik:    `{"tokens_cached": 18, "timings": {"n_past": 18, ` + timings + `}}`,
	} {
		stats, err := answerFrom(t, http.StatusOK, body)
		require.NoError(t, err, p.name)
		require.Equal(t, speculative.Stats{
			Reused: 7, Rounds: 3, Drafted: 7, Accepted: 5, PrefillTime: 1500 * time.Microsecond, DecodeTime: 20 * time.Millisecond,
		}, stats, p.name)
	}
}

func TestAPeersBadAnswerIsAnError(t *testing.T) {
	for body, cause := range map[string]string{`{}`: "peer gave no timings", `{"truncated": true}`: "peer ran out of context", `<html>`: "peer failed: invalid"} {
		_, err := answerFrom(t, http.StatusOK, body)
		require.ErrorContains(t, err, cause)
	}
	_, err := answerFrom(t, http.StatusServiceUnavailable, "loading")
	require.ErrorContains(t, err, "peer failed: it answered 503 Service Unavailable (loading")
}

func TestCompareFindsTheBestPeerForEachEngine(t *testing.T) {
	names := []string{plain, drafted, "llama.cpp plain", "llama.cpp 3:0", "ik_llama.cpp plain", "ik_llama.cpp 3:0"}
	speeds := &table{}
	addSet := func(set string, values ...float64) []row {
		for i, value := range values {
			speeds.addRow(set, names[i]).add(decodeSpeed, value)
		}
		return speeds.Rows[len(speeds.Rows)-len(values):]
	}
	first, all := addSet("first", 12, 60, 3, 100, 24, 20), addSet(allSets, 12, 60, 6, 15, 4, 30)
	speeds.compare(decodeSpeed)
	ratios := func(r row) (all []float64) {
		for _, c := range []column{overPeer(llama), overPeer(ik), overBest} {
			all = append(all, r.Figures[c.key].Runs...)
		}
		return all
	}
	require.Equal(t, []float64{2, 3, 2}, ratios(all[0]))
	require.Equal(t, []float64{4, 2, 2}, ratios(all[1]))
	require.Equal(t, []float64{4, 0.5, 4}, ratios(first[0]), "the best is chosen on all the data sets")
	require.Equal(t, []float64{0.6, 3, 3}, ratios(first[1]))
	require.Empty(t, ratios(all[5]))
	require.Subset(t, speeds.Notes, []string{"over best peer: plain is compared with llama.cpp plain", "over best peer: speculative is compared with ik_llama.cpp 3:0"})
}
