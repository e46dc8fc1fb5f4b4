package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

var (
	repoPattern   = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern   = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	// taggedPattern matches llama.cpp's and Ollama's names, and no path with a drive letter.
	taggedPattern = regexp.MustCompile(`^\w[\w./-]+:[\w.-]+$`)
)

// parseName splits OWNER/NAME[@revision]. Both results are safe as paths.
func parseName(model string) (repo, revision string, err error) {
	if looksLikePath(model) {
		return "", "", fault.Errorf(fs.ErrNotExist, "there is no such folder%s", nameAdvice(model))
	}
	repo, revision, pinned := strings.Cut(model, "@")
	// "--" stands for the slash in the cache's folder names.
	if !repoPattern.MatchString(repo) || strings.Contains(repo, "--") {
		return "", "", errors.New("there is no such folder, and it is not a Hugging Face name of the form OWNER/NAME[@revision]" + nameAdvice(model))
	}
	if !pinned {
		return repo, "main", nil
	}
	if !isSafePath(revision) {
		return "", "", fmt.Errorf("%q is not a valid revision", revision)
	}
	return repo, revision, nil
}

// nameAdvice explains the ways in which other programs name a model.
func nameAdvice(model string) string {
	switch name, _, _ := strings.Cut(model, "@"); {
	case isGGUF(name), isGGUF(model):
		return "; this names a GGUF file, and " + ggufAdvice
	case taggedPattern.MatchString(name):
		return "; a tag after a colon picks a GGUF file in llama.cpp and Ollama, and " + ggufAdvice + ", named as OWNER/NAME[@revision]"
	case strings.Contains(model, "://"):
		return "; name a model as OWNER/NAME[@revision], not by its URL, and a mirror in HF_ENDPOINT"
	}
	return ""
}

func looksLikePath(model string) bool {
	repo, _, _ := strings.Cut(model, "@")
	return strings.IndexAny(repo, "./~") == 0 || strings.ContainsAny(repo, `\:`) ||
		strings.Count(repo, "/") > 1 || strings.HasSuffix(repo, "/")
}

func isCommit(revision string) bool { return commitPattern.MatchString(revision) }

// isSafePath reports whether a slash-separated name stays inside the folder
// that it is joined to, on every system.
func isSafePath(name string) bool {
	return name != "." && fs.ValidPath(name) && filepath.IsLocal(name) && !strings.ContainsAny(name, `\:`)
}
