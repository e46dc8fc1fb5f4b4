package contract

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, pattern string) map[string]string {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[filepath.ToSlash(path)] = string(text)
	}
	return texts
}

func manual(t *testing.T) map[string]string {
	pages := read(t, "../../../docs/*.md")
	require.NotEmpty(t, pages)
	maps.Copy(pages, read(t, "../../../*.md"))
	return pages
}

func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(page, -1) {
			file := path
			if link[1] != "" {
				file = filepath.ToSlash(filepath.Join(filepath.Dir(path), link[1]))
			}
			if _, err := os.Stat(file); assert.NoError(t, err, path) && link[2] != "" {
				assert.Contains(t, anchors(read(t, file)[file]), link[2], "%s links to %s", path, file)
			}
		}
		if name := filepath.Base(path); strings.Contains(path, "/docs/") {
			assert.Contains(t, pages["../../../README.md"], "(docs/"+name+")", "the README lists every page")
		}
	}
}

func TestTheManualStaysShort(t *testing.T) {
	words := 0
	for path, page := range manual(t) {
		if filepath.Base(path) != "CHANGELOG.md" {
			words += len(strings.Fields(page))
		}
	}
	assert.Less(t, words, 18000, "the words of README.md and docs/, as wc -w counts them")
}
