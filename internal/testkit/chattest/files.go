// Package chattest holds what the tests of speculative/chat and of its parts share.
package chattest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/repo"
)

// Fixture returns the folder of a family under speculative/chat/testdata.
func Fixture(family string) string {
	return repo.Path("speculative", "chat", "testdata", family)
}

// Families are the folders that internal/testkit/oracle/chat_fixtures.py writes.
var Families = []string{"llama3", "smollm2", "qwen", "llama2", "metaspace", "unknowns", "prefixspace"}

func CopyFixture(t testing.TB, family string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(Fixture(family))))
	return dir
}

func Read(t testing.TB, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

func Write(t testing.TB, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// EditFile returns a copy of a family, with pairs of old and new text in one of its files.
func EditFile(t testing.TB, family, name string, pairs ...string) string {
	t.Helper()
	dir := CopyFixture(t, family)
	text := Read(t, dir, name)
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(t, text, pairs[i])
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	Write(t, dir, name, text)
	return dir
}

// KimiWithTools returns the tiny Kimi, whose config names only one of the five tool markers, with
// a template for tools.
func KimiWithTools(t testing.TB) string {
	t.Helper()
	dir := CopyFixture(t, "kimi")
	Write(t, dir, "chat_template.jinja", Read(t, Fixture("tools"), "kimi.jinja"))
	return dir
}

// WithFormat returns a copy of a family, with one of the small templates for formats of calls.
func WithFormat(t testing.TB, family, format string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		Write(t, dir, name, Read(t, Fixture(family), name))
	}
	Write(t, dir, "chat_template.jinja", Read(t, Fixture("formats"), format+".jinja"))
	return dir
}

func PublishedData(t testing.TB) string {
	t.Helper()
	data := os.Getenv("EAGLET_TEST_DATA")
	if data == "" {
		t.Skip("set EAGLET_TEST_DATA to a folder with Kimi's published files")
	}
	return data
}

func PublishedTemplate(t testing.TB, name string) string {
	t.Helper()
	return Read(t, filepath.Join(PublishedData(t), "chat-templates"), name)
}

// PublishedKimi returns a folder with K2's files, and the thinking markers that K2.5 added.
func PublishedKimi(t testing.TB) string {
	t.Helper()
	source, dir := filepath.Join(PublishedData(t), "tokenizer"), t.TempDir()
	const names = `"added_tokens_decoder": {`
	config := Read(t, source, "moonshotai--Kimi-K2-Instruct.tokenizer_config.json")
	Write(t, dir, "tokenizer_config.json", strings.Replace(config, names,
		names+`"163606": {"content": "<think>"}, "163607": {"content": "</think>"},`, 1))
	Write(t, dir, "tiktoken.model", Read(t, source, "tiktoken.model"))
	return dir
}

// EditTokenizer is [EditFile] for tokenizer.json.
func EditTokenizer(t testing.TB, family string, pairs ...string) string {
	t.Helper()
	return EditFile(t, family, "tokenizer.json", pairs...)
}
