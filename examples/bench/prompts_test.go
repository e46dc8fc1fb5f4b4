package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/chat"
)

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "all.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestPromptsReadTheSameHoweverTheyAreSaved(t *testing.T) {
	const clean = `{"prompt": "café"}` + "\n" + `{"prompt": "tea"}` + "\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{
		clean, wide,
		`{"turns": 2, "messages": [{"role": "user", "content": "café"}, {"role": "tool", "content": {}}]}` + "\n" +
			`{"prompt": [{"role": "user", "content": "tea"}], "messages": null}`,
		"\ufeff" + `{"turns": ["caf\u00e9", "more"], "id": 1}` + "\r\n \t\r\n\r\n\ufeff" + `{"turns": ["tea"]}`,
		`{"messages": [{"role": "user", "content": "café"}, {"role": "assistant", "content": null}]}` + "\n" +
			`{"messages": [{"role": "user", "content": [{"type": "text", "text": "t"}, {"type": "text", "text": "ea"}]}]}`,
	} {
		set, err := readDataSet(save(t, text))
		require.NoError(t, err)
		require.Len(t, set.prompts, 2)
		require.Equal(t, userMessage("café"), set.prompts[0].messages)
		require.Equal(t, userMessage("tea"), set.prompts[1].messages)
	}
}

func TestAChatKeepsItsEarlierTurns(t *testing.T) {
	messages, err := parsePrompt([]byte(`{"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}, {"role": "assistant", "content": "c"}, {"role": "user", "content": "d"}]}`), "")
	require.NoError(t, err)
	require.Equal(t, []chat.Message{{Role: "system", Content: "a"}, {Role: "user", Content: "b"}, {Role: "assistant", Content: "c"}, {Role: "user", Content: "d"}}, messages)
}

func TestAPromptsImagesAreFoundBesideItsFile(t *testing.T) {
	path := save(t, `{"prompt": "a", "images": ["one", "data:image/png;base64,Mg=="]}
		{"messages": [{"role": "user", "content": [{"type": "image", "image": "one"}, {"type": "image_url", "image_url": {"url": "data:;base64,Mg=="}}, {"type": "text", "text": "a"}]}]}`)
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "one"), []byte("1"), 0o644))
	set, err := readDataSet(path)
	require.NoError(t, err)
	require.Len(t, set.prompts, 2)
	for _, p := range set.prompts {
		require.Equal(t, []chat.Message{{Role: "user", Parts: []chat.Part{{Image: []byte("1")}, {Image: []byte("2")}, {Text: "a"}}}}, p.messages)
	}
}

func TestABadPromptNamesItsLine(t *testing.T) {
	for line, cause := range map[string]string{
		`{"prompt": "cut`:           "one JSON object",
		`[{"prompt": "a"}]`:         "one JSON object",
		`{"turns": "text"}`:         `a list of "turns"`,
		`{"prompt": ["a", "b"]}`:    "neither a string",
		"{\"prompt\": \"caf\xe9\"}": "not UTF-8",
		`{"question": "why"}`:       "no text",
		`{"prompt": NaN}`:           "one JSON object",
		`{"images": ["none.png"]}`:  "none.png does not exist",
		`null`:                      "one JSON object",
		`{"messages": [{"role": "system", "content": "a"}]}`:                   "no text",
		`{"messages": [{"from": "human", "value": "a"}]}`:                      `role is ""`,
		`{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`: "image_url",
	} {
		_, err := readDataSet(save(t, `{"prompt": "a"}`+"\r\n\r\n"+line))
		require.Regexp(t, "line 3 of .*all.jsonl, ", err)
		require.ErrorContains(t, err, cause)
	}
	for _, line := range []string{"0", "2", "9"} {
		_, err := readDataSet(save(t, `{"prompt": "a"}`+"\n\n") + "#" + line)
		require.Regexp(t, "line "+line+" of .* is blank or not in the file", err)
	}
}

func TestAPromptFileMayHaveAnyName(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll(fixture.OddFolder, 0o777))
	path := filepath.Join(fixture.OddFolder, "set")
	require.NoError(t, os.WriteFile(path, []byte(`{"prompt": "a"}`), 0o644))
	require.NoError(t, os.WriteFile(path+"#1", []byte(`{"prompt": "b"}`), 0o644))
	for argument, want := range map[string]string{path: "a", path + "#1": "b", path + "#1#1": "b"} {
		set, err := readDataSet(argument)
		require.NoError(t, err)
		require.Equal(t, userMessage(want), set.prompts[0].messages, argument)
	}
}

func TestDataSetsHaveDistinctNames(t *testing.T) {
	path := save(t, `{"prompt": "a"}`)
	sets, err := readDataSets([]string{path, path + "#1"})
	require.NoError(t, err)
	require.Equal(t, []string{"all (2)", "all (3)"}, []string{sets[0].name, sets[1].name})
}

func TestCutMiddleKeepsBothEnds(t *testing.T) {
	require.Equal(t, []int{1, 5, 6}, cutMiddle([]int{1, 2, 3, 4, 5, 6}, 3))
	require.Equal(t, []int{1, 2}, cutMiddle([]int{1, 2}, 3))
}
