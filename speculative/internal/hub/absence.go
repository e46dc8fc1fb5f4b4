package hub

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
)

// A mark is an empty file that records that a commit lacks a file. Python's marks are written but never
// trusted, because a cache may hold such marks for any 404, even a mirror's temporary one. Trusted marks have
// their own folder.
func (s snapshot) pythonMarks() string { return filepath.Join(s.cache.dir, ".no_exist", s.commit) }
func (s snapshot) ownMarks() string    { return filepath.Join(s.cache.dir, ".absent", s.commit) }

// record saves what a [lookup] has learned, and removes Python's marks for files that
// exist. It may fail unnoticed, since that only costs requests next time.
func (s snapshot) record(found []remoteFile, notFound map[string]error) {
	_ = os.MkdirAll(s.ownMarks(), 0o777) // even if it stays empty, for suspectedFiles
	for name, reason := range notFound {
		if errors.Is(reason, errNoFile) { // Python marks only the hub's EntryNotFound
			mark(s.pythonMarks(), name)
		}
		if provesAbsence(reason) {
			mark(s.ownMarks(), name)
		}
	}
	for _, name := range optionalFiles {
		if s.has(name) || findFile(found, name) >= 0 {
			_ = os.Remove(filepath.Join(s.pythonMarks(), name))
		}
	}
}

func mark(dir, name string) {
	if path := filepath.Join(dir, name); os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = os.WriteFile(path, nil, 0o666)
	}
}

// knownAbsent returns a test of whether the commit is known to lack a file.
func (s snapshot) knownAbsent() func(name string) bool {
	files := s.savedListing()
	return func(name string) bool {
		return !s.has(name) && (isFile(filepath.Join(s.ownMarks(), name)) || files != nil && !files.has(name))
	}
}

// unknownFiles returns the wanted files that are still in doubt. It leaves out those that are cached, known to
// be absent, or not needed.
func (s snapshot) unknownFiles(wanted []string) []string {
	isAbsent := s.knownAbsent()
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return s.has(name) || isAbsent(name) || s.hasNoUseFor(name) })
}

// suspectedFiles returns the unknown files that deserve a warning: those in Python's listing, or that an
// earlier run failed to get. It returns none if nothing has ever looked for them.
func (s snapshot) suspectedFiles(wanted []string) []string {
	if _, err := os.Stat(s.ownMarks()); err != nil && s.savedListing() == nil {
		return nil
	}
	return s.unknownFiles(wanted)
}

// savedListing returns the commit's files as Python's snapshot_download saved them, or nil.
func (s snapshot) savedListing() listing {
	var tree struct {
		Version int     `json:"format_version"`
		Files   listing `json:"files"`
	}
	text, err := os.ReadFile(filepath.Join(s.cache.dir, "trees", s.commit+".json"))
	if err != nil || json.Unmarshal(text, &tree) != nil || tree.Version != 1 {
		return nil
	}
	return tree.Files
}

func warnOfMissing(ctx context.Context, logger *slog.Logger, names []string, cause error) {
	if len(names) > 0 {
		logger.WarnContext(ctx, "opening the model without files that it may have", "files", names, "cause", redactedError{cause})
	}
}
